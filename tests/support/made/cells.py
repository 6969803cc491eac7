"""Pictures of whole cells whose nuclei, cytoplasm and membranes have known stains."""

import io

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from made.stains import WHITE, store_nuclei
from napari_pluto import open_slide
from napari_pluto.geometry import Box
from napari_pluto.storage.nuclei.stains import DAB, HAEMATOXYLIN
from napari_pluto.storage.objects.outlines import rasterise


def scattered_nuclei(columns=8, rows=8, step_um=24, radius_um=4, mpp=0.5, seed=0):
    """Ellipses near the points of a grid. They never touch."""
    random = np.random.default_rng(seed)
    places = step_um * np.mgrid[1 : columns + 1, 1 : rows + 1].reshape(2, -1).T.astype(float)
    places += random.uniform(-1, 1, places.shape) * min(1.5, step_um / 2 - 1.25 * radius_um)
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    long, turn = random.uniform(1, 1.2, (len(places), 1)), np.exp(1j * random.uniform(0, np.pi, (len(places), 1)))
    outlines = radius_um * (long * np.cos(angles) + 1j * np.sin(angles) / long) * turn
    return shapely.polygons(((places[:, None] + np.dstack([outlines.real, outlines.imag])) / mpp).round(2))


def stained_cells(
    nuclei, mpp=0.5, nucleus=0, cytoplasm=0, membrane=0, completeness=1, out_um=4, width_um=1, noise=0, jpeg=0
):
    """Each stain is one DAB density or several, repeated as need be. A cell ends `out_um` from its nucleus, or midway
    to a neighbour, and its outermost `width_um` are its membrane.
    """
    bounds, fine = shapely.total_bounds(nuclei), round(mpp / 0.25)
    width, height = (bounds[2:] + bounds[:2]).astype(int)
    ids = rasterise(nuclei, np.arange(1, len(nuclei) + 1), Box(0, 0, width, height), (height * fine, width * fine))
    away, nearest = ndimage.distance_transform_edt(ids == 0, 0.25, return_indices=True)
    cells = np.where(away <= out_um, ids[tuple(nearest)], 0)
    y, x = np.ogrid[-8:9, -8:9]
    disc = np.hypot(x, y) * 0.25 <= width_um
    is_rim = ndimage.minimum_filter(cells, footprint=disc) != ndimage.maximum_filter(cells, footprint=disc)

    def each(values):
        return np.append(0, np.resize(values, len(nuclei)))[cells]

    centres, (y, x) = shapely.get_coordinates(shapely.centroid(nuclei)) * fine, np.indices(ids.shape) + 0.5
    turns = (np.arctan2(y - each(centres[:, 1]), x - each(centres[:, 0])) / (2 * np.pi) + 0.37 * cells) % 1
    is_membrane = is_rim & (turns < each(completeness)) & (each(membrane) > 0)
    dab = np.select([ids > 0, is_membrane], [each(nucleus), each(membrane)], each(cytoplasm))
    blue = np.where(ids > 0, 0.5, 0.05 * (cells > 0))
    light = np.array(WHITE) * 10 ** -(blue[..., None] * HAEMATOXYLIN + dab[..., None] * DAB)
    light = light.reshape(height, fine, width, fine, 3).mean(axis=(1, 3))
    pixels = np.random.default_rng(0).normal(light, noise).round().clip(0, 255).astype(np.uint8)
    if jpeg:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=jpeg)
        return np.array(Image.open(file))
    return pixels


def cells_slide(path, nuclei=None, mpp=0.5, out=None, **stains):
    """With its nuclei stored, as if a head had found them."""
    nuclei = scattered_nuclei(mpp=mpp) if nuclei is None else nuclei
    Image.fromarray(stained_cells(nuclei, mpp, **stains)).save(path, compress_level=1)
    store_nuclei(slide := open_slide(path, mpp), nuclei, out)
    return slide
