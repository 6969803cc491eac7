"""One run of an analysis in the model process, as the viewer follows it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import shapely
from qtpy.QtCore import QObject, Signal

from napari_pluto.analysis.contract import Analysis
from napari_pluto.errors import PlutoError
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.widgets import ProgressBar, one_shot
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import LOADING
from napari_pluto.runner.messages import Reply

VIEW, REGIONS, WHOLE_SLIDE = "Current view", "Drawn regions", "Whole slide"
RESUME_HINT = "What was finished is kept, and running it again carries on from there."


def scope_options(document: Document, scope: str) -> dict[str, Any]:
    """An analysis's options for a choice of Where. Its tiles go outwards from the middle of the view."""
    options: dict[str, Any] = {"start": (view := document.view()).centre}
    if scope == VIEW:
        options["view"] = shapely.box(*view)
    elif scope == REGIONS:
        options["region"] = document.drawn_region()
        if options["region"].is_empty:
            raise PlutoError("No region is drawn. Click 'Draw a region', and drag around the tissue.")
    return options


class ModelJob(Part, QObject):
    """A job of the model process. Its messages go to its bar's tab, and it stops before it signals."""

    document: Document | None = None
    """None for a run over a project's cases."""

    finished = Signal(object)
    """Gives the analysis's summary. The result itself is read with `analysis.stored`."""
    failed = Signal(str)
    cancelled = Signal()
    ended = Signal(bool)
    """Follows any of the three above, with whether the job finished."""
    stopped = Signal()
    """Tells the controller that the job has stopped. It comes first, and also when the job is dropped."""

    def __init__(self, analysis: Analysis[Any], bar: ProgressBar, title_suffix: str = "") -> None:
        super().__init__(bar)
        self.analysis, self.bar = analysis, bar
        self.is_running = True
        self.warnings: list[str] = []
        self._title_suffix = title_suffix
        bar.cancelled.connect(self.cancel)
        bar.begin(LOADING)

    def cancel(self) -> None:
        if self.is_running:
            self._end(f"Cancelled. {RESUME_HINT}", self.cancelled.emit)

    def drop(self) -> None:
        """Stop the job without telling anyone."""
        if self.is_running:
            self.is_running = False
            self.bar.cancelled.disconnect(self.cancel)
            self.bar.hide()
            self.stopped.emit()

    def release(self) -> None:
        self.drop()

    def refuse(self, reason: str) -> None:
        """Fail as soon as the caller has had the chance to connect to the signals."""
        one_shot(self, 0, lambda: self.fail(reason)).start()

    def fail(self, reason: str) -> None:
        if self.is_running:
            self._end(reason, partial(self.failed.emit, reason))

    def follow(self, reply: Reply) -> None:
        if not self.is_running:
            return
        if reply.kind == "stage":
            self.bar.begin(reply.text + self._title_suffix)
            self.bar.advance(reply.done, reply.total)
        elif reply.kind == "warning" and reply.text not in self.warnings:
            self.warnings.append(reply.text)
        elif reply.kind == "failed":
            self.fail(reply.text)
        elif reply.kind == "finished":
            self._end(" ".join(self.warnings), partial(self.finished.emit, reply.summary), is_finished=True)

    def _end(self, message: str, emit_outcome: Callable[[], None], is_finished: bool = False) -> None:
        self.drop()
        if message:
            self.say(message)
        emit_outcome()
        self.ended.emit(is_finished)


class AnalysisJob(ModelJob):
    """A job on one open slide, from `Controller.submit`."""

    document: Document

    def __init__(self, analysis: Analysis[Any], document: Document, bar: ProgressBar, title_suffix: str = "") -> None:
        super().__init__(analysis, bar, title_suffix)
        self.document = document
