"""Pictures whose stains are known, with their nuclei stored as if a head had found them."""

import numpy as np
import shapely
from PIL import Image

from napari_pluto import open_slide
from napari_pluto.analysis.segment.plan import plan_segmentation
from napari_pluto.geometry import Box
from napari_pluto.models.cards import find_head
from napari_pluto.project.project import store_for
from napari_pluto.storage.nuclei.stains import DAB, HAEMATOXYLIN
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.outlines import rasterise
from napari_pluto.storage.objects.store import StoredTile

WHITE = (244, 238, 226)
DABS = (0, 0.1, 0.3, 0.5, 0.8)
"""Two negative, and one each of 1+, 2+ and 3+."""


def grid_of_nuclei(columns=10, rows=10, step=40, radius=9):
    """Row by row, the first at (step, step)."""
    y, x = step * np.mgrid[1 : rows + 1, 1 : columns + 1].reshape(2, -1)
    return shapely.set_precision(shapely.buffer(shapely.points(x, y), radius, quad_segs=8), 0.01)


def stained(nuclei, shape, first, second, white=WHITE, haematoxylin=HAEMATOXYLIN, dab=DAB):
    """`first` and `second` are the nuclei's haematoxylin and DAB, repeated as need be."""
    ids = rasterise(nuclei, np.arange(1, len(nuclei) + 1), Box(0, 0, shape[1], shape[0]), shape)
    first, second = (np.append(0, np.resize(each, len(nuclei)))[ids, None] for each in (first, second))
    return (np.array(white) * 10 ** -(first * haematoxylin + second * dab)).round().astype(np.uint8)


def store_nuclei(slide, nuclei, out=None, head="nuclei"):
    job = plan_segmentation(store_for(slide, out), find_head(head), tissue_only=False)
    objects = measure(nuclei, "nucleus", slide.mpp, 1)
    for tile in job.tiles:
        job.store.write(tile, StoredTile(objects.within(shapely.box(*job.grid.core(tile))), None))
    return job.store


def ihc_slide(path, out=None, mpp=0.5, dabs=DABS, **grid):
    """A row of nuclei has the grades of `dabs` in turn."""
    nuclei = grid_of_nuclei(**grid)
    width, height = (shapely.total_bounds(nuclei)[2:] + shapely.total_bounds(nuclei)[:2]).astype(int)
    Image.fromarray(stained(nuclei, (height, width), 0.5, dabs)).save(path)
    slide = open_slide(path, mpp)
    return slide, store_nuclei(slide, nuclei, out)
