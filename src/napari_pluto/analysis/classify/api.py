"""The public function `classify`, and which analysis a head of each kind needs."""

import os
from collections.abc import Iterable
from pathlib import Path

from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.contract import run_analysis
from napari_pluto.analysis.embed.api import Region, area_options
from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.kinds import CLASSIFIER
from napari_pluto.models.cards import head_kind
from napari_pluto.models.maps.card import KIND as REGIONS
from napari_pluto.progress import OnProgress, progress_for
from napari_pluto.project.entry import SlideEntry
from napari_pluto.project.project import Project, store_for
from napari_pluto.project.store import options_named
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.classifications import Classification
from napari_pluto.storage.maps.tissue_map import TissueMap


def analyses_for(
    head: Path | None, project: Project, entries: Iterable[SlideEntry] | None = None
) -> list[type[Classify | MapTissue]]:
    """With no head, those that these slides, or all of the project's, have a head or a result for. Tiles come first."""
    if head is not None:
        return [MapTissue if head_kind(head) == REGIONS else Classify]
    entries = project.slides.entries() if entries is None else list(entries)

    def is_used(name: str, setting: str) -> bool:
        own = (setting in entry.settings.heads or options_named(entry.last_options, name) for entry in entries)
        return bool(setting in project.settings.heads or project.last_options(name) or any(own))

    settings: dict[type[Classify | MapTissue], str] = {Classify: CLASSIFIER, MapTissue: REGIONS}
    return [analysis for analysis, setting in settings.items() if is_used(analysis.name, setting)] or [Classify]


def classify(
    slide: Slide | str | os.PathLike[str],
    head: str | os.PathLike[str] | None = None,
    *,
    region: Region = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    tissue_only: bool = True,
    on_progress: OnProgress | None = None,
) -> Classification | TissueMap:
    """Apply a head that is given by name or by file, doing only what is not stored. A head that maps regions, such
    as `tissue-map`, gives a `TissueMap`.

    With no head, the one that was chosen for the slide is used. The other arguments are those of `embed`.
    The result's warnings are also raised as Python's.
    """
    head_file = None if head is None else Project(out).find_head(head)
    options, progress = area_options(region, tissue_only), progress_for(on_progress)
    store = store_for(slide, out, progress)
    if analyses_for(head_file, store.project, [store.entry])[0] is MapTissue:
        return run_analysis(MapTissue(head=head_file, device=device, **options), store, progress)
    return run_analysis(Classify(head=head_file, device=device, **options), store, progress)
