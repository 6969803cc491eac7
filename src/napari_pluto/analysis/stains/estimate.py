"""A slide's stains and background, estimated once from its tissue, so that no score depends on what else is scored."""

from contextlib import suppress

import shapely
from pydantic import BaseModel, ValidationError

from napari_pluto.analysis.stains.fit import FIT_VERSION, fit_stain_vectors, fit_stains, fit_white, looks_like_h_and_e
from napari_pluto.analysis.tissue.finding import detected_tissue
from napari_pluto.atomic import replacing
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.stain_sample import sample_fields
from napari_pluto.storage.nuclei.score_settings import ScoreSettings, settings_path
from napari_pluto.storage.nuclei.stains import DAB, Stains, Triple


class _Estimate(BaseModel):
    stains: Stains
    """Estimated as if the slide were H-DAB."""
    has_dab: bool


def stains_for(store: SlideStore, settings: ScoreSettings, progress: Progress = SILENT) -> Stains:
    """The stains to score with: what is set, and the estimate for the rest. On H&E their `dab` is None."""
    has_dab = slide_has_dab(store, progress) if settings.has_dab is None else settings.has_dab
    stains = settings.stains or _estimate(store, progress).stains
    if has_dab:
        return Stains(haematoxylin=stains.haematoxylin, dab=stains.dab or DAB, white=stains.white)
    return stains.model_copy(update={"dab": None}) if settings.stains else Stains(dab=None, white=stains.white)


def slide_has_dab(store: SlideStore, progress: Progress = SILENT) -> bool:
    """False if it looks like H&E."""
    return _estimate(store, progress).has_dab


def estimate_stains(slide: Slide, area: shapely.Geometry) -> Stains:
    """From an area that shows both stains and some background."""
    return fit_stain_vectors(sample_fields(slide, area))


def white_of(slide: Slide, area: shapely.Geometry) -> Triple:
    """The colour of the lightest part of an area."""
    return fit_white(sample_fields(slide, area))


def _estimate(store: SlideStore, progress: Progress) -> _Estimate:
    path = settings_path(store.folder).with_name(f"stains-v{FIT_VERSION}-{store.require_mpp()!r}mpp.json")
    with suppress(OSError, ValidationError):  # Missing or damaged, a cache is made again.
        return _Estimate.model_validate_json(path.read_bytes())
    slide, tissue = store.slide, detected_tissue(store, progress).region
    fields = sample_fields(slide, shapely.box(0, 0, slide.width, slide.height) if tissue.is_empty else tissue)
    progress.check()
    estimate = _Estimate(stains=fit_stains(fields), has_dab=not looks_like_h_and_e(fields))
    with suppress(OSError), replacing(path) as scratch:
        scratch.write_text(estimate.model_dump_json(indent=2), encoding="utf-8")
    return estimate
