"""A slide's stains and background, estimated once from its tissue, so that no score depends on what else is scored."""

from contextlib import suppress
from pathlib import Path

import shapely
from pydantic import BaseModel, ValidationError

from napari_pluto.analysis.artefacts.finding import unspoiled
from napari_pluto.analysis.stains.fit import (
    FIT_VERSION,
    around_nuclei,
    fit_stain_vectors,
    fit_stains,
    fit_white,
    has_colour,
    looks_like_h_and_e,
)
from napari_pluto.analysis.tissue.finding import detected_tissue
from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import whole_box
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.stain_sample import sample_fields
from napari_pluto.storage.nuclei.score_settings import ScoreSettings, settings_path
from napari_pluto.storage.nuclei.stains import DAB, Stains, Triple
from napari_pluto.storage.positivity import USUAL_THRESHOLDS, Thresholds


class _Estimate(BaseModel):
    """The defaults stand in for what an earlier method did not estimate."""

    stains: Stains
    """Estimated as if the slide were H-DAB."""
    has_dab: bool
    has_colour: bool = True
    least_dab: float = USUAL_THRESHOLDS[0]
    glass: Triple | None = None
    """The white of H&E, in which even the gaps between nuclei are stained."""


def stains_for(store: SlideStore, settings: ScoreSettings, progress: Progress = SILENT) -> Stains:
    """The stains to score with: what is set, and the estimate for the rest.

    Their `dab` is None on H&E, and whatever is set on a picture without colour, where dark would pass for brown.
    """
    is_set = settings.stains and settings.has_dab is not None
    estimate = (_estimate_if_possible if is_set else _estimate)(store, progress)
    has_dab = estimate.has_colour and (estimate.has_dab if settings.has_dab is None else settings.has_dab)
    stains = settings.stains or estimate.stains
    if has_dab:
        return Stains(haematoxylin=stains.haematoxylin, dab=stains.dab or DAB, white=stains.white)
    if settings.stains:
        return stains.model_copy(update={"dab": None})
    return Stains(dab=None, white=estimate.glass or stains.white)


def estimated_stains(store: SlideStore) -> Stains:
    """As if the slide were H-DAB, whatever is set."""
    return _estimate(store, SILENT).stains


def slide_thresholds(store: SlideStore, progress: Progress = SILENT) -> Thresholds:
    """The usual ones, but for the first, which goes by how strongly the slide is stained."""
    return _estimate_if_possible(store, progress).least_dab, *USUAL_THRESHOLDS[1:]


def slide_has_dab(store: SlideStore, progress: Progress = SILENT) -> bool:
    """False if it looks like H&E, or has no colour."""
    return _estimate(store, progress).has_dab


def slide_has_colour(store: SlideStore, progress: Progress = SILENT) -> bool:
    return _estimate_if_possible(store, progress).has_colour


def renew_estimate(store: SlideStore, progress: Progress = SILENT) -> None:
    """Until this is called, an earlier method's estimate stands, so that stored scores stay as they were."""
    _estimate(store, progress, oldest=FIT_VERSION)


def is_estimate_older(store: SlideStore) -> bool:
    """Whether the slide's stored estimate was made by an earlier method."""
    return not _path(store, FIT_VERSION).exists() and any(_path(store, each).exists() for each in range(1, FIT_VERSION))


def estimate_stains(slide: Slide, area: shapely.Geometry) -> Stains:
    """From an area that shows both stains and some background."""
    return fit_stain_vectors(sample_fields(slide, area))


def white_of(slide: Slide, area: shapely.Geometry) -> Triple:
    """The colour of the lightest part of an area."""
    return fit_white(sample_fields(slide, area))


def _estimate_if_possible(store: SlideStore, progress: Progress) -> _Estimate:
    """Scores whose stains were all set open without the slide's file, though no estimate was kept."""
    with suppress(PlutoError, OSError):
        return _estimate(store, progress)
    return _Estimate(stains=Stains(), has_dab=True)


def _estimate(store: SlideStore, progress: Progress, oldest: int = 1) -> _Estimate:
    for version in range(FIT_VERSION, oldest - 1, -1):
        with suppress(OSError, ValidationError):  # Missing or damaged, a cache is made again.
            return _Estimate.model_validate_json(_path(store, version).read_bytes())
    slide, tissue = store.slide, detected_tissue(store, progress).region
    fields = sample_fields(slide, shapely.box(*whole_box(slide)) if tissue.is_empty else tissue)
    fields = unspoiled(fields)
    progress.check()
    around = around_nuclei(fields)
    (stains, least_dab), is_coloured = fit_stains(around), has_colour(around)
    estimate = _Estimate(
        stains=stains,
        has_dab=is_coloured and not looks_like_h_and_e(fields),
        has_colour=is_coloured,
        least_dab=least_dab,
        glass=fit_white(fields),
    )
    with suppress(OSError), replacing(_path(store, FIT_VERSION)) as scratch:
        scratch.write_text(estimate.model_dump_json(indent=2), encoding="utf-8")
    return estimate


def _path(store: SlideStore, version: int) -> Path:
    return settings_path(store.folder).with_name(f"stains-v{version}-{store.require_mpp()!r}mpp.json")
