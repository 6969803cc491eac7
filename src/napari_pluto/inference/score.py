"""Scoring a slide: segmenting, measuring and typing what is not stored, and then counting."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import shapely

from napari_pluto.errors import Check, PlutoError
from napari_pluto.inference.cell_types import type_nuclei
from napari_pluto.inference.jobs import store_root
from napari_pluto.inference.measure import measure_nuclei
from napari_pluto.inference.segment import segment
from napari_pluto.inference.stain_estimate import stains_for
from napari_pluto.inference.tissue import find_tissue, tissue_without_margin
from napari_pluto.inference.types_heads import SHIPPED
from napari_pluto.models.cards import find_head, read_card
from napari_pluto.models.types_head import read_types_card
from napari_pluto.results.corrections import NamedRegion, open_corrections
from napari_pluto.results.nucleus_facts import Facts, Source
from napari_pluto.results.nucleus_table import MEASUREMENTS, NucleusLoader, Types
from napari_pluto.results.regions import read_named_regions
from napari_pluto.results.score_areas import (
    TISSUE,
    Area,
    is_left_out,
    measure_area,
    outline_areas,
    unsegmented_part,
    without_holes,
)
from napari_pluto.results.score_settings import ScoreSettings, read_settings
from napari_pluto.results.scores import Scorer
from napari_pluto.results.scoring import Scoring
from napari_pluto.results.segmentation import Segmentation
from napari_pluto.results.stored_types import stored_types
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide

Regions: TypeAlias = Sequence[NamedRegion] | shapely.Geometry | str | os.PathLike[str]


def score(
    slide: Slide | str | os.PathLike[str],
    regions: Regions | None = None,
    *,
    settings: ScoreSettings | None = None,
    types: str | os.PathLike[str] | None = SHIPPED,
    head: str | os.PathLike[str] = "nuclei",
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    quality: str = "balanced",
    is_corrected: bool = True,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Scoring:
    """Count and grade a slide's nuclei, in each region and for each type. What is stored is not done again.

    `regions` are named regions, a shapely shape in level-0 pixels, or an annotation file. Without them they are the
    slide's named regions from the viewer, or else its tissue. Without `settings` they are the viewer's for this slide,
    or else the defaults. `types` is a cell-types head, or None for no types. `is_corrected=False` leaves out all
    that was done in the viewer but the tissue. The rest is as for `segment`.
    """
    slide, root = slide if isinstance(slide, Slide) else open_slide(slide), store_root(out)
    head_file = nuclei_head(head)
    settings = settings or (read_settings(root, slide.fingerprint) if is_corrected else ScoreSettings())
    named, types_file = regions_of(slide, root, regions, is_corrected), types_head(types) if types else None
    wanted = area_to_segment(slide, named)
    found = segment(slide, head_file, region=wanted, out=out, device=device, quality=quality, on_progress=on_progress)
    region = without_holes(found.region, named) if wanted is None and found.region is not None else wanted
    found = replace(found, region=region, is_corrected=is_corrected)
    measure_nuclei(slide, found.source, region, on_progress)

    def check() -> None:
        on_progress(0, 0)

    typing = type_nuclei(slide, found.source, types_file, region, device, on_progress) if types_file else None
    typed = stored_types(found.source, typing, check) if typing else None
    return _scoring(slide, root, found, named, settings, typed, check)


def stored_scoring(
    slide: Slide, root: Path, found: Segmentation, types: Types | None = None, check: Check = lambda: None
) -> Scoring | None:
    """From what is stored, with the slide's own regions and settings. None if no nucleus has been measured."""
    if not Facts(found.source, MEASUREMENTS).exists():
        return None
    regions, settings = regions_of(slide, root, None, found.is_corrected), read_settings(root, slide.fingerprint)
    return _scoring(slide, root, found, regions, settings, types, check)


def find_areas(
    slide: Slide, root: Path, source: Source, regions: Sequence[NamedRegion], check: Check = lambda: None
) -> list[Area]:
    """One for each region that is not left out, or else one for the tissue."""
    mpp, tissue = slide.require_mpp(), find_tissue(slide, root, lambda done, total: check()).region
    unsegmented = unsegmented_part(tissue, source)
    if outlined := outline_areas(regions, _whole(slide)):
        return [measure_area(region, region.geometry, unsegmented, mpp) for region in outlined]
    # Nuclei count up to the mask's edge, but its margin is glass.
    extent = without_holes(tissue_without_margin(slide, root), regions)
    return [measure_area(NamedRegion(without_holes(tissue, regions), TISSUE), extent, unsegmented, mpp)]


def nuclei_head(head: str | os.PathLike[str]) -> Path:
    path = find_head(os.fspath(head))
    if (kind := read_card(path).kind) != "nuclei":
        raise PlutoError(f"{path.stem} finds {kind}, and scores are of nuclei. Give a nuclei head.")
    return path.absolute()


def types_head(head: str | os.PathLike[str]) -> Path:
    read_types_card(path := find_head(os.fspath(head)))
    return path.absolute()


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


def _scoring(
    slide: Slide,
    root: Path,
    found: Segmentation,
    regions: Sequence[NamedRegion],
    settings: ScoreSettings,
    types: Types | None,
    check: Check,
) -> Scoring:
    table = NucleusLoader(found.source).load(types, check)
    scorer = Scorer(table, find_areas(slide, root, found.source, regions, check))
    return Scoring(found, scorer, stains_for(slide, root, settings, check), settings, slide.path.name)
