"""Long work off the interface thread, with progress, Cancel, and a result or one line on why not."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future

from qtpy.QtCore import QObject, QTimer, Signal

from napari_pluto.errors import one_line
from napari_pluto.plugin.widgets import Progress

OnProgress = Callable[[int, int], None]
"""Takes the steps done and their total. It raises `CancelledError` once the work is no longer wanted."""
Work = Callable[[OnProgress], object]
_POLL_MS = 15


class Background(QObject):
    """Runs one piece of work at a time. Its signals arrive on the interface thread, with `is_running` false."""

    finished = Signal(object)
    failed = Signal(str)
    cancelled = Signal()
    ended = Signal()
    """After any of the three above."""

    def __init__(self, parent: QObject, progress: Progress | None = None) -> None:
        super().__init__(parent)
        self._progress = progress
        self._run: _Run | None = None
        self._shown = (0, 0)
        # The thread is polled and never touches Qt, so widgets may be deleted while it runs.
        self._timer = QTimer(self)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._poll)
        if progress is not None:
            progress.cancelled.connect(self.cancel)

    @property
    def is_running(self) -> bool:
        return self._run is not None

    def start(self, work: Work, text: str = "") -> None:
        """Call `work(on_progress)` in a thread. Work that is still running is dropped without a signal."""
        self.shut_down()
        self._run, self._shown = _Run(work), (0, 0)
        if self._progress is not None:
            self._progress.begin(text)
        self._run.start()
        self._timer.start()

    def cancel(self) -> None:
        """The interface is free at once. The thread stops at its next call of `on_progress`."""
        if self.is_running:
            self.shut_down()
            self.cancelled.emit()
            self.ended.emit()

    def shut_down(self) -> None:
        """Drop the work without a signal."""
        if self._run is not None:
            self._run.is_wanted, self._run = False, None
            self._timer.stop()
            if self._progress is not None:
                self._progress.hide()

    def _poll(self) -> None:
        if (run := self._run) is None:
            return
        if run.outcome.done():
            self.shut_down()
            if error := run.outcome.exception():
                self.failed.emit(one_line(error))
            else:
                self.finished.emit(run.outcome.result())
            self.ended.emit()
        elif self._progress is not None and run.steps != self._shown:
            self._shown = run.steps
            self._progress.advance(*self._shown)


class _Run(threading.Thread):
    """Not a daemon, so that half-written files are cleared away when napari quits."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self._work = work
        self.is_wanted = True
        self.steps = (0, 0)
        self.outcome: Future[object] = Future()

    def run(self) -> None:
        try:
            self.outcome.set_result(self._work(self._on_progress))
        except Exception as error:  # Whatever it is, the interface must come back.
            self.outcome.set_exception(error)

    def _on_progress(self, done: int, total: int) -> None:
        if not self.is_wanted or not threading.main_thread().is_alive():
            raise CancelledError
        self.steps = done, total
