"""Measuring stored nuclei on the slide's pixels, a tile at a time. It needs no model."""

import math

import numpy as np
import shapely

from napari_pluto.arrays import Floats
from napari_pluto.geometry import Box
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.nuclei.columns import ObjectFeatures, Source, keys_of, tiles_in
from napari_pluto.storage.nuclei.stains import ABSORBANCE_OF
from napari_pluto.storage.nuclei.table import ABSORBANCE_COLUMNS, MEASUREMENTS_FOLDER
from napari_pluto.storage.objects.objects import Objects
from napari_pluto.storage.objects.rings import fill, rings_of
from napari_pluto.storage.objects.shape_measures import measure_shapes

MEASURING = "Measuring nuclei"
_FINEST_MPP = 0.2
"""A finer scan is read at a whole fraction of its size."""
_MOST_PIXELS_A_SIDE = 4096


def measure_nuclei(
    store: SlideStore, source: Source, region: shapely.Geometry | None = None, progress: Progress = SILENT
) -> None:
    """Store the measurements of the nuclei that have none. If all have them, the slide is not opened."""
    measurements, mpp = ObjectFeatures(source, MEASUREMENTS_FOLDER), store.require_mpp()
    tiles = measurements.lacking(region, progress) if measurements.exists() else tiles_in(source, region)
    for done, tile in enumerate(tiles):
        progress.stage(MEASURING, done, len(tiles))
        if len(objects := measurements.missing(tile, region)):
            columns = measure_shapes(objects.polygons(), mpp)
            columns.update(zip(ABSORBANCE_COLUMNS, mean_absorbance(store.slide, objects), strict=True))
            measurements.add(
                tile, keys_of(objects), {name: values.astype(np.float32) for name, values in columns.items()}
            )
    progress.stage(MEASURING, len(tiles), len(tiles))


def mean_absorbance(slide: Slide, objects: Objects) -> Floats:
    """(3, N), over the pixels whose centres are in each outline."""
    extent, size = np.reshape(objects.extent, (2, 2)), np.array([slide.width, slide.height])
    step = max(
        math.ceil(_FINEST_MPP / slide.require_mpp()), math.ceil(np.ptp(extent, axis=0).max() / _MOST_PIXELS_A_SIDE)
    )
    # On one grid for the whole slide, so that a nucleus measures the same in any company.
    last = np.maximum(size // step, 1)
    first = (extent[0] // step).clip(0, last - 1)
    stop = np.ceil(extent[1] / step).clip(first + 1, last)
    box, (width, height) = Box(*(first * step).tolist(), *(stop * step).tolist()), (stop - first).astype(int).tolist()
    pixels = slide.read_resized(box, width, height).reshape(-1, 3)
    labels = np.zeros((height, width), np.int32)
    fill(labels, box, rings_of(objects.table["geometry"].combine_chunks()), np.arange(1, len(objects) + 1))
    places = np.flatnonzero(labels)
    owners = labels.ravel()[places] - 1
    # An outline that is under a pixel wide, or hidden by another, takes the pixel at its centre.
    bare = np.flatnonzero(np.bincount(owners, minlength=len(objects)) == 0)
    columns, rows = (objects.centres[bare] // step - first).clip(0, [width - 1, height - 1]).astype(int).T
    places, owners = np.append(places, rows * width + columns), np.append(owners, bare)
    sums = [np.bincount(owners, ABSORBANCE_OF[channel]) for channel in pixels[places].T]
    return np.array(sums) / np.bincount(owners)
