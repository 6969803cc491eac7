"""The slow steps between a slide's file and its store: building an overview, and hashing its pixels."""

from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.plugin.io.reader import BUILDING_OVERVIEW, SLIDE_KEY, slide_layer_data
from napari_pluto.plugin.widgets import ProgressBar
from napari_pluto.plugin.widgets.background import Background, WarningCollector
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import IDENTIFYING, Progress
from napari_pluto.project.project import Out, Project
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.overview import build_overview, needs_overview
from napari_pluto.slide.slide import Slide

CHECKING = "The slide's pixels are being checked, so that its work is never mixed up with another's. This is done once."
_CANCELLED = "Nothing can be done to this slide until its pixels have been checked."
_MOST_PIXELS_AT_ONCE = 50_000_000
"""A slide of this size is hashed in a moment."""


class SlideOpener(Part, QObject):
    shown = Signal(object)
    """Gives the layer of a slide that is ready to be shown."""
    identified = Signal(object, object, object)
    """Gives a slide's layer, its store, and any messages about its entering the project."""
    changed = Signal()
    """A slide has started or stopped waiting for its store."""

    def __init__(self, out: Out, parent: QObject) -> None:
        super().__init__(parent)
        self.out = out
        self.overview_bar, self.identity_bar = ProgressBar(), ProgressBar()
        self.building, self.identifying = Background(self, self.overview_bar), Background(self, self.identity_bar)
        self._unbuilt: deque[Slide] = deque()
        self._unidentified: deque[Image] = deque()
        """The first slide of each queue is the one that is being worked on."""
        self._stopped: dict[Image, str] = {}
        """The slides whose check failed or was cancelled, and why."""
        self.building.finished.connect(self._show)
        self.building.cancelled.connect(self._give_up_building)
        self.building.ended.connect(self._build_next)
        self.identifying.finished.connect(lambda found: self.identified.emit(self._unidentified[0], *found))
        self.identifying.failed.connect(self._stop)
        self.identifying.cancelled.connect(partial(self._stop, _CANCELLED))
        self.identifying.ended.connect(self._identify_next)

    def open(self, path: Path, mpp: float | None, images: Sequence[Image]) -> None:
        """A slide that is among `images` already is only shown again."""
        try:
            slide = open_slide(path, mpp)
        except PlutoError as error:
            return self.say(explain(error))
        if known := [each for each in images if each.metadata[SLIDE_KEY].path == slide.path]:
            self.shown.emit(known[0])
        elif not needs_overview(slide):
            self._show(slide)
        elif all(each.path != slide.path for each in self._unbuilt):
            self._unbuilt.append(slide)
            self._build()

    def identify(self, image: Image) -> None:
        """Find the slide's store: at once if that is quick, and otherwise in the background."""
        self._stopped.pop(image, None)
        slide = image.metadata[SLIDE_KEY]
        try:
            if slide.width * slide.height <= _MOST_PIXELS_AT_ONCE or slide.known_identity():
                return self.identified.emit(image, *_enter(slide, self.out, Progress()))
            self._unidentified.append(image)
            self._identify()
        except (PlutoError, OSError) as error:
            self._stopped[image] = explain(error)
            self.say(self._stopped[image])
        self.changed.emit()

    def is_stopped(self, image: Image) -> bool:
        return image in self._stopped

    def why_waiting(self, image: Image) -> str:
        return self._stopped.get(image, CHECKING)

    def forget(self, image: Image) -> None:
        self._stopped.pop(image, None)
        if image in self._unidentified:
            if image is self._unidentified[0]:
                self.identifying.drop()
            self._unidentified.remove(image)
            self._identify()

    def forget_unbuilt(self) -> None:
        """Give up the slides that still wait for their overviews."""
        self.building.drop()
        self._unbuilt.clear()

    def _show(self, slide: Slide) -> None:
        with self.reporting_errors():
            data, options, _ = slide_layer_data(slide)
            self.shown.emit(Image(data, **options))

    def _build(self) -> None:
        if self._unbuilt and not self.building.is_running:
            self.building.start(partial(build_overview, self._unbuilt[0]), BUILDING_OVERVIEW)

    def _give_up_building(self) -> None:
        self.say(f"Cancelled. {self._unbuilt[0].path.name} is too large to show without an overview.")

    def _build_next(self) -> None:
        self._unbuilt.popleft()
        self._build()

    def _identify(self) -> None:
        if self._unidentified and not self.identifying.is_running:
            self.identifying.start(partial(_enter, self._unidentified[0].metadata[SLIDE_KEY], self.out), IDENTIFYING)

    def _stop(self, reason: str) -> None:
        self._stopped[self._unidentified[0]] = reason
        self.changed.emit()

    def _identify_next(self) -> None:
        self._unidentified.popleft()
        self._identify()


def _enter(slide: Slide, out: Out, progress: Progress) -> tuple[SlideStore, list[str]]:
    notes = WarningCollector(progress)
    project = Project.last_used(slide.identity(notes), notes) if out is None else Project.open(out, notes)
    return project.store(slide, notes), notes.warnings
