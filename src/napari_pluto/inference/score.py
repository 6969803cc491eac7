"""Scoring a slide: segmenting, measuring and typing what is not stored, and then counting."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.inference.cell_types import type_nuclei
from napari_pluto.inference.jobs import store_root
from napari_pluto.inference.measure import measure_nuclei
from napari_pluto.inference.segment import segment
from napari_pluto.inference.stored_scoring import Regions, area_to_segment, regions_of, scoring_of
from napari_pluto.inference.taught_slide import taught_typing
from napari_pluto.inference.types_heads import SHIPPED
from napari_pluto.models.cards import find_head, read_card
from napari_pluto.models.types_head import read_types_card
from napari_pluto.results.nucleus_table import NucleusLoader
from napari_pluto.results.score_areas import without_holes
from napari_pluto.results.score_settings import ScoreSettings, read_settings
from napari_pluto.results.scoring import Scoring
from napari_pluto.results.stored_types import stored_types
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide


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
    or else the defaults. `types` is a cell-types head, with what it was taught on this slide in the viewer, or None
    for no types. `is_corrected=False` leaves out all that was done in the viewer but the tissue. The rest is as for
    `segment`.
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

    typed = None
    if types_file:
        typing = type_nuclei(slide, found.source, types_file, region, device, on_progress)
        if is_corrected:
            typing = taught_typing(slide, root, found, types_file, typing, check)
        typed = stored_types(found.source, typing, check)
    return scoring_of(slide, root, found, named, settings, NucleusLoader(found.source).load(typed, check), check)


def nuclei_head(head: str | os.PathLike[str]) -> Path:
    path = find_head(os.fspath(head))
    if (kind := read_card(path).kind) != "nuclei":
        raise PlutoError(f"{path.stem} finds {kind}, and scores are of nuclei. Give a nuclei head.")
    return path.absolute()


def types_head(head: str | os.PathLike[str]) -> Path:
    read_types_card(path := find_head(os.fspath(head)))
    return path.absolute()
