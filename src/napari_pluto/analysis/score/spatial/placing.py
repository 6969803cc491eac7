"""Placing the scored nuclei on the stored map."""

from collections.abc import Sequence
from dataclasses import replace

from napari_pluto.analysis.score.areas import Area, is_left_out
from napari_pluto.analysis.score.counts import Scorer
from napari_pluto.analysis.score.spatial.division import divide
from napari_pluto.analysis.score.spatial.mapping import area_to_map, surroundings
from napari_pluto.analysis.score.spatial.places import Places
from napari_pluto.progress import Progress
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.maps.tissue_map import TissueMap


def place(
    scorer: Scorer,
    more_areas: Sequence[Area],
    regions: Sequence[NamedRegion],
    tissue_map: TissueMap | None,
    progress: Progress,
) -> Places:
    """`tissue_map` is of the tissue. It is not used while it lacks a tile, which would read as glass."""
    is_all_mapped, mpp = True, scorer.table.mpp
    if tissue_map and tissue_map.area is not None and not all(map(is_left_out, regions)):
        shapes = [area.geometry for at, area in enumerate(scorer.areas) if area.area_mm2 or len(scorer.rows(at))]
        is_all_mapped = tissue_map.area.difference(surroundings(shapes, mpp)).is_empty
        tissue_map = replace(tissue_map, area=area_to_map(shapes, tissue_map.area, mpp))
    if tissue_map and tissue_map.missing_tiles():
        tissue_map = None
    labels, samples = divide(scorer.table, areas := [*scorer.areas, *more_areas], tissue_map, progress)
    areas = [replace(area, samples=each) for area, each in zip(areas, samples, strict=True)]
    return Places(tissue_map, labels, scorer.rows(), areas, regions, is_all_mapped)
