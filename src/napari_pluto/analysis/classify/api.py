"""The public function `classify`."""

import os

from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.contract import run_analysis
from napari_pluto.analysis.embed.api import Region, area_options
from napari_pluto.progress import OnProgress, progress_for
from napari_pluto.project.project import Project, store_for
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.classifications import Classification


def classify(
    slide: Slide | str | os.PathLike[str],
    head: str | os.PathLike[str] | None = None,
    *,
    region: Region = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    tissue_only: bool = True,
    on_progress: OnProgress | None = None,
) -> Classification:
    """Apply a head that is given by name or by file, embedding the slide unless that is stored.

    With no head, the one that was chosen for the slide is used. The other arguments are those of `embed`.
    The result's warnings are also raised as Python's.
    """
    head_file = None if head is None else Project(out).find_head(head)
    analysis = Classify(head=head_file, device=device, **area_options(region, tissue_only))
    progress = progress_for(on_progress)
    return run_analysis(analysis, store_for(slide, out, progress), progress)
