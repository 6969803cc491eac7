"""`pluto.score`."""

import os
from collections.abc import Sequence
from pathlib import Path

import shapely

from napari_pluto.analysis.contract import as_exported, run_analysis
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.score.scoring import Scoring
from napari_pluto.analysis.score.staining import staining_notes
from napari_pluto.progress import OnProgress, progress_for
from napari_pluto.project.project import store_for
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.nuclei.score_settings import ScoreSettings, as_options


def score(
    slide: Slide | str | os.PathLike[str],
    regions: Sequence[NamedRegion] | shapely.Geometry | str | os.PathLike[str] | None = None,
    *,
    settings: ScoreSettings | None = None,
    marker: str | None = None,
    staining: str | None = None,
    types: str | os.PathLike[str] | None = "auto",
    map: str | os.PathLike[str] | None = "auto",
    head: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    quality: str | None = None,
    is_corrected: bool | None = None,
    keeps_artefacts: bool | None = None,
    on_progress: OnProgress | None = None,
) -> Scoring:
    """Count and grade a slide's nuclei, in each region and for each type. What is stored is not done again.

    An option that is not given is that of the slide's row in the project's scores.csv, or else the slide's setting.
    `regions` are named regions, a shapely shape in level-0 pixels, or an annotation file. By default they are those
    that are drawn on the slide, which a warning then names, or else its tissue. `types` is a cell-types head, or None
    for no types, and `map` likewise the head that maps the tissue. `is_corrected=False` leaves out the slide's
    corrections, tissue edit, drawn regions, taught types and score settings. The rest, such as `keeps_artefacts`, is as
    for `segment`. `marker` and `staining` set those two fields of the settings.
    """
    store = store_for(slide, out, progress := progress_for(on_progress))
    find_head = store.project.find_head
    if isinstance(regions, shapely.Geometry):
        regions = [NamedRegion(regions)]
    options = {
        "regions": Path(regions) if isinstance(regions, str | os.PathLike) else regions,
        "settings": as_options(settings, marker=marker, staining=staining),
        "types": None if types == "auto" else find_head(types) if types else "none",
        "map": None if map == "auto" else find_head(map) if map else "none",
        "head": None if head is None else find_head(head),
        "quality": quality,
        "is_corrected": is_corrected,
        "keeps_artefacts": keeps_artefacts,
        "device": device,
    }
    analysis = as_exported(
        Score.model_validate({name: each for name, each in options.items() if each is not None}), store
    )
    scoring = run_analysis(analysis.model_copy(update={"stains": {}}) if settings else analysis, store, progress)
    for note in filter(
        None, (*staining_notes(scoring), scoring.regions_note, scoring.types_note, scoring.artefacts_note)
    ):
        progress.warn(note)
    return scoring
