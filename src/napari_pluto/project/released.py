"""Opening what version 1 stored: results folders with no slide list, filed by a sampled fingerprint."""

from typing import TYPE_CHECKING

from napari_pluto.progress import Progress
from napari_pluto.project.entry import SlideEntry
from napari_pluto.slide.slide import Slide

if TYPE_CHECKING:
    from napari_pluto.project.project import Project


def upgrade(project: "Project", progress: Progress) -> None:
    """Make the slide list and the receipts. It is called until it has once ended well."""


def released_fingerprint_for(project: "Project", slide: Slide, entry: SlideEntry | None) -> str:
    """The name of the folder of version 1 that holds this slide's work in the project, or an empty string."""
    fingerprint = slide.released_fingerprint()
    return fingerprint if (project.data / fingerprint[:16]).is_dir() else ""
