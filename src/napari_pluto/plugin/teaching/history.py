"""One slide's examples, with undo and redo. Each change is saved, and merged with those of other windows."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from qtpy.QtCore import QObject, Signal

from napari_pluto.analysis.teach.examples import TrainingExamples, read_examples, write_examples
from napari_pluto.analysis.teach.merge import merged
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.plugin.widgets.tab import Part


class History(Part, QObject):
    """What a panel needs of a slide's classes and drawings, however they are stored."""

    changed = Signal()
    examples: TrainingExamples

    @property
    def can_undo(self) -> bool:
        raise NotImplementedError

    @property
    def can_redo(self) -> bool:
        raise NotImplementedError

    def change(self, examples: TrainingExamples) -> None:
        raise NotImplementedError

    def undo(self) -> None:
        raise NotImplementedError

    def redo(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self.deleteLater()


class ExampleHistory(History):
    failed = Signal(str)

    def __init__(self, path: Path, parent: QObject) -> None:
        """A file that cannot be read is a PlutoError, so it is never written over."""
        self._stamp = _stamp(path)
        self.examples = self._saved = read_examples(path)
        super().__init__(parent)
        self.failed.connect(self.say)  # A signal, since the writer has a thread of its own.
        self._path = path
        self.past: list[TrainingExamples] = []
        self.future: list[TrainingExamples] = []
        # One thread, so that changes reach the disk in their order.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[bool] | None = None

    @property
    def is_saved(self) -> bool:
        """Whether no write is waiting."""
        return self._writing is None or self._writing.done()

    @property
    def can_undo(self) -> bool:
        return bool(self.past)

    @property
    def can_redo(self) -> bool:
        return bool(self.future)

    def change(self, examples: TrainingExamples) -> None:
        if examples != self.examples:
            self.future.clear()
            self._switch_to(examples, self.past)

    def undo(self) -> None:
        if self.past:
            self._switch_to(self.past.pop(), self.future)

    def redo(self) -> None:
        if self.future:
            self._switch_to(self.future.pop(), self.past)

    def close(self) -> None:
        """Wait until the examples are on disk. A write that failed is tried once more."""
        self._writer.shutdown()
        if self._writing is not None and not self._writing.result():
            self._write(self.examples)
        super().close()

    def _switch_to(self, examples: TrainingExamples, stack: list[TrainingExamples]) -> None:
        stack.append(self.examples)
        self.examples = examples
        if not self._merge_saved():
            self.changed.emit()
            return
        if self._writing is not None:
            self._writing.cancel()
        self._writing = self._writer.submit(self._write, self.examples)
        self.changed.emit()

    def _merge_saved(self) -> bool:
        """Merge what others have saved. Returns False if their file cannot be read, and so must not be written over.

        It goes into the history too, so that undoing takes back only what was done here.
        """
        if not self.is_saved or (stamp := _stamp(self._path)) == self._stamp:
            return True
        try:
            theirs = read_examples(self._path)
        except PlutoError as error:
            self.failed.emit(str(error))
            return False
        self.examples = merged(self.examples, self._saved, theirs)
        for stack in (self.past, self.future):
            stack[:] = [merged(each, self._saved, theirs) for each in stack]
        self._saved, self._stamp = theirs, stamp
        return True

    def _write(self, examples: TrainingExamples) -> bool:
        try:
            write_examples(self._path, examples)
        except OSError as error:
            self.failed.emit(f"The drawings could not be saved ({one_line(error)}). Make that folder writable.")
            return False
        self._saved, self._stamp = examples, _stamp(self._path)
        return True


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return status.st_mtime_ns, status.st_size
    return None
