"""The part of the tissue map that scores rest on."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.score.areas import polygons_of
from napari_pluto.analysis.tissue.finding import find_tissue
from napari_pluto.arrays import Labels
from napari_pluto.class_names import is_tumour
from napari_pluto.progress import Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.maps.store import SIDE
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.storage.nuclei.score_settings import EPITHELIUM, REACH_UM

STROMA = ("stroma", "lymphocyte-rich")
"""Pathologists count an infiltrate with the stroma that it lies in."""


def tumour_class(classes: Sequence[str]) -> str:
    """A class that the user has taught as tumour, or else the epithelium."""
    return next(filter(is_tumour, classes), EPITHELIUM)


def surroundings(shapes: Sequence[shapely.Geometry], mpp: float) -> shapely.Geometry:
    """Boxes that hold all that is within reach of the shapes."""
    parts = shapely.get_parts(np.array(shapes, object))
    bounds = shapely.bounds(parts[shapely.area(parts) > 0]) + np.array([-1, -1, 1, 1]) * REACH_UM / mpp
    return shapely.union_all([shapely.Polygon(), *shapely.box(*bounds.T)])


def area_to_map(shapes: Sequence[shapely.Geometry], tissue: shapely.Geometry, mpp: float) -> shapely.Geometry:
    """The shapes and the tissue around them, since a cell's nearest tumour may lie outside its region."""
    return polygons_of(shapely.union_all([polygons_of(tissue.intersection(surroundings(shapes, mpp))), *shapes]))


def mapping_around(
    mapping: MapTissue, store: SlideStore, area: shapely.Geometry | None, progress: Progress
) -> MapTissue | None:
    """For what the scores of an area, or else of the tissue, need. None if that is nothing."""
    tissue = find_tissue(store, progress, is_corrected=mapping.is_corrected).region
    if area is not None:
        return mapping.model_copy(update={"region": area_to_map([area], tissue, store.require_mpp())})
    return None if tissue.is_empty else mapping


def strips(tissue_map: TissueMap, progress: Progress) -> Iterator[tuple[int, Labels]]:
    """The first row and the labels of each row of tiles, so that the whole map is never in memory."""
    for top in range(0, tissue_map.shape[0], SIDE):
        progress.check()
        yield top, tissue_map.labels(slice(top, top + SIDE))
