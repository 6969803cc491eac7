"""Counting what is stored for a slide, in its regions. It needs no model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import shapely

from napari_pluto.errors import Check, PlutoError
from napari_pluto.inference.stain_estimate import stains_for
from napari_pluto.inference.tissue import find_tissue, tissue_without_margin
from napari_pluto.results.corrections import NamedRegion, open_corrections
from napari_pluto.results.nucleus_facts import Facts, Source
from napari_pluto.results.nucleus_table import MEASUREMENTS, NucleusLoader, NucleusTable, Types
from napari_pluto.results.regions import read_named_regions
from napari_pluto.results.score_areas import (
    TISSUE,
    Area,
    coverage_of,
    is_left_out,
    left_out_areas,
    measure_area,
    outline_areas,
    without_holes,
)
from napari_pluto.results.score_settings import ScoreSettings, read_settings
from napari_pluto.results.scores import Scorer
from napari_pluto.results.scoring import Scoring
from napari_pluto.results.segmentation import Segmentation
from napari_pluto.slide.slide import Slide

Regions: TypeAlias = Sequence[NamedRegion] | shapely.Geometry | str | os.PathLike[str]


def stored_scoring(
    slide: Slide, root: Path, found: Segmentation, types: Types | None = None, check: Check = lambda: None
) -> Scoring | None:
    """From what is stored, with the slide's own regions and settings. None if no nucleus has been measured."""
    if not Facts(found.source, MEASUREMENTS).exists():
        return None
    regions, settings = regions_of(slide, root, None, found.is_corrected), read_settings(root, slide.fingerprint)
    return scoring_of(slide, root, found, regions, settings, NucleusLoader(found.source).load(types, check), check)


def scoring_of(
    slide: Slide,
    root: Path,
    found: Segmentation,
    regions: Sequence[NamedRegion],
    settings: ScoreSettings,
    table: NucleusTable,
    check: Check,
) -> Scoring:
    scorer = Scorer(table, find_areas(slide, root, found.source, regions, check))
    left_out = left_out_areas(regions, _whole(slide), slide.require_mpp())
    return Scoring(found, scorer, stains_for(slide, root, settings, check), settings, slide.path.name, left_out)


def find_areas(
    slide: Slide, root: Path, source: Source, regions: Sequence[NamedRegion], check: Check = lambda: None
) -> list[Area]:
    """One for each region that is not left out, or else one for the tissue."""
    mpp, tissue = slide.require_mpp(), find_tissue(slide, root, lambda done, total: check()).region
    coverage = coverage_of(tissue, source)
    if outlined := outline_areas(regions, _whole(slide)):
        return [measure_area(region, region.geometry, coverage, mpp) for region in outlined]
    # Nuclei count up to the mask's edge, but its margin is glass.
    extent = without_holes(tissue_without_margin(slide, root), regions)
    return [measure_area(NamedRegion(without_holes(tissue, regions), TISSUE), extent, coverage, mpp)]


def regions_of(slide: Slide, root: Path, regions: Regions | None, is_corrected: bool) -> list[NamedRegion]:
    if regions is None:
        return open_corrections(slide, "nuclei", root).regions() if is_corrected else []
    if isinstance(regions, str | os.PathLike):
        return read_named_regions(Path(regions), slide)
    return [NamedRegion(regions)] if isinstance(regions, shapely.Geometry) else list(regions)


def area_to_segment(slide: Slide, regions: Sequence[NamedRegion]) -> shapely.Geometry | None:
    """None for the slide's tissue."""
    if all(map(is_left_out, regions)):
        return None
    area = shapely.union_all([region.geometry for region in outline_areas(regions, _whole(slide))])
    if not area.area:
        raise PlutoError(
            f"The regions lie outside {slide.path.name}, or are all left out. Give them in the slide's level-0 pixels."
        )
    return area


def _whole(slide: Slide) -> shapely.Polygon:
    return shapely.box(0, 0, slide.width, slide.height)
