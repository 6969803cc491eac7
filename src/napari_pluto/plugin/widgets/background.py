"""Long work off the interface thread, with progress, Cancel, and a result or one line on why not."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from pathlib import Path

from qtpy.QtCore import QObject, QTimer, Signal

from napari_pluto import log
from napari_pluto.plugin.widgets import ProgressBar
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress

Work = Callable[[Progress], object]
"""Work for a thread. Its `Progress` raises `CancelledError` once the result is no longer wanted."""
_POLL_MS = 15


class Background(Part, QObject):
    """Runs one piece of work at a time. Its signals arrive on the interface thread, with `is_running` false."""

    finished = Signal(object)
    failed = Signal(str)
    cancelled = Signal()
    ended = Signal()
    """Follows any of the three above."""
    busy_changed = Signal()
    """Work has started or ended."""

    def __init__(self, parent: QObject, bar: ProgressBar | None = None, is_quiet: bool = False) -> None:
        """Failures and warnings are shown in the parent's tab, unless `is_quiet` is set."""
        super().__init__(parent)
        self._bar, self._is_quiet = bar, is_quiet
        self._run: _Run | None = None
        self._shown = ("", 0, 0)
        # The thread is polled and never touches Qt, so widgets may be deleted while it runs.
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._poll)
        self.ended.connect(self.busy_changed)
        if bar is not None:
            bar.cancelled.connect(self.cancel)

    @property
    def is_running(self) -> bool:
        return self._run is not None

    @property
    def shows_progress(self) -> bool:
        """Whether the user is watching it run."""
        return self.is_running and self._bar is not None

    def start(self, work: Work, title: str = "") -> None:
        """Call `work(progress)` in a thread. The bar shows `title` until the work names a stage of its own."""
        self.drop()
        if not threading.main_thread().is_alive():  # Python is exiting, and may refuse a new thread.
            return
        self._run = run = _Run(work, title)
        self._show(run.latest)
        # The thread is not a daemon, so that it can remove half-written files when napari quits.
        threading.Thread(target=run.run).start()
        self._timer.start()
        self.busy_changed.emit()

    def cancel(self) -> None:
        """Free the interface at once. The thread stops when it next uses its `Progress`."""
        if self.is_running:
            self.drop()
            self.cancelled.emit()
            self.ended.emit()

    def drop(self) -> None:
        """Give up the work without a signal."""
        if self._run is not None:
            self._run.is_wanted, self._run = False, None
            self._timer.stop()
            if self._bar is not None:
                self._bar.hide()

    def release(self) -> None:
        self.drop()

    def say(self, text: str) -> None:
        if not self._is_quiet:
            super().say(text)

    def _poll(self) -> None:
        if (run := self._run) is None:
            return
        if not run.outcome.done():
            if run.latest != self._shown:
                self._show(run.latest)
            return
        self.drop()
        if error := run.outcome.exception():
            self.say(line := log.explain(error))
            self.failed.emit(line)
        else:
            self.finished.emit(run.outcome.result())
            if run.warnings:
                self.say(" ".join(dict.fromkeys(run.warnings)))
        self.ended.emit()

    def _show(self, stage: tuple[str, int, int]) -> None:
        self._shown = title, done, total = stage
        if self._bar is not None:
            self._bar.begin(title)
            self._bar.advance(done, total)


class Exporter(Background):
    """Writes a file in the background, and tells the user how that ended."""

    def __init__(self, parent: QObject, bar: ProgressBar) -> None:
        super().__init__(parent, bar)
        self.cancelled.connect(lambda: self.say("The export was cancelled, and nothing was written."))
        self.finished.connect(lambda: self.say(f"Exported to {self._path}"))

    def export(self, path: Path, write: Callable[[Path, Progress], object], title: str = "Exporting") -> None:
        self._path = path
        self.start(partial(write, path), title)


class WarningCollector(Progress):
    """Keeps the warnings for its caller to word, and passes on the rest."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.warnings: list[str] = []

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        self._progress.stage(title, done, total)

    def check(self) -> None:
        self._progress.check()

    def warn(self, text: str) -> None:
        self.warnings.append(text)


class _Run(Progress):
    def __init__(self, work: Work, title: str) -> None:
        self._work = work
        self.is_wanted = True
        self.latest = (title, 0, 0)
        self.warnings: list[str] = []
        self.outcome: Future[object] = Future()

    def run(self) -> None:
        try:
            self.outcome.set_result(self._work(self))
        except Exception as error:  # Whatever it is, the interface must come back.
            self.outcome.set_exception(error)

    def stage(self, title: str, done: int = 0, total: int = 0) -> None:
        self.check()
        self.latest = title, done, total

    def check(self) -> None:
        if not self.is_wanted or not threading.main_thread().is_alive():
            raise CancelledError

    def warn(self, text: str) -> None:
        self.warnings.append(text)
