"""One slide's lesson with its history, saved after every change."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from qtpy.QtCore import QObject, Signal

from napari_pluto.errors import one_line
from napari_pluto.inference.teach_lesson import Lesson, read_lesson, write_lesson


class Notebook(QObject):
    changed = Signal()
    failed = Signal(str)

    def __init__(self, path: Path, parent: QObject) -> None:
        """A file that cannot be read is a PlutoError, so it is never written over."""
        self.lesson = read_lesson(path)
        super().__init__(parent)
        self._path = path
        self.past: list[Lesson] = []
        self.future: list[Lesson] = []
        # One thread, so that changes reach the disk in their order.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[bool] | None = None

    def change(self, lesson: Lesson) -> None:
        if lesson != self.lesson:
            self.future.clear()
            self._turn_to(lesson, self.past)

    def undo(self) -> None:
        if self.past:
            self._turn_to(self.past.pop(), self.future)

    def redo(self) -> None:
        if self.future:
            self._turn_to(self.future.pop(), self.past)

    def close(self) -> None:
        """Wait until the disk has the lesson. A write that failed is tried once more."""
        self._writer.shutdown()
        if self._writing is not None and not self._writing.result():
            self._write(self.lesson)
        self.deleteLater()

    def _turn_to(self, lesson: Lesson, pile: list[Lesson]) -> None:
        pile.append(self.lesson)
        self.lesson = lesson
        if self._writing is not None:
            self._writing.cancel()
        self._writing = self._writer.submit(self._write, lesson)
        self.changed.emit()

    def _write(self, lesson: Lesson) -> bool:
        try:
            write_lesson(self._path, lesson)
        except OSError as error:
            self.failed.emit(f"The drawings could not be saved ({one_line(error)}). Make that folder writable.")
            return False
        return True
