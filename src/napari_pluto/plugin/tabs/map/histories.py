"""A slide's files of strokes, as the histories that the drawing panels edit. Each change is saved at once."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import shapely
from qtpy.QtCore import QObject

from napari_pluto.analysis.teach.examples import TaughtClass, TrainingExamples
from napari_pluto.colours import Colour, class_colours, from_hex, to_hex
from napari_pluto.errors import PlutoError
from napari_pluto.models.maps.card import MAX_CLASSES
from napari_pluto.plugin.teaching.history import History
from napari_pluto.storage.maps.strokes import REVIEWED, StrokeFile, Strokes, Teaching

_FIRST_CLASSES = ("Class 1", "Class 2")


class StrokeHistory(History):
    """Its `examples` hold the classes alone. A file that cannot be read is a PlutoError, and is never written over."""

    def __init__(self, files: Sequence[StrokeFile], parent: QObject) -> None:
        """The first file takes the brush's strokes. Undo goes back through them all."""
        self.file, self._files = files[0], files
        self._read()
        super().__init__(parent)
        self.examples = TrainingExamples(classes=(), drawings=())
        self.reviewed: shapely.Geometry | None = None
        self._past: list[StrokeFile] = []
        self._future: list[StrokeFile] = []

    @property
    def can_undo(self) -> bool:
        return bool(self._undoable)

    @property
    def can_redo(self) -> bool:
        return bool(self._redoable)

    @property
    def strokes(self) -> Strokes:
        return self._strokes[0]

    def paint(self, shape: shapely.Geometry, class_name: str | None) -> None:
        """With no class, it erases."""
        self._edit(
            self.file, partial(self.file.paint, shape, class_name) if class_name else lambda: self.file.erase(shape)
        )

    def undo(self) -> None:
        self._step(self._past, self._future, self._undoable, StrokeFile.undo)

    def redo(self) -> None:
        self._step(self._future, self._past, self._redoable, StrokeFile.redo)

    def reload(self) -> None:
        with self.reporting_errors():
            self._read()
            self._follow()
        self.changed.emit()

    def _follow(self) -> None:
        """The files have been read again."""

    def list_classes(self, colours: Mapping[str, Colour]) -> None:
        named = {name.casefold(): TaughtClass(name=name, colour=to_hex(rgb)) for name, rgb in colours.items()}
        self.examples = TrainingExamples(classes=tuple(named.values())[:MAX_CLASSES], drawings=())

    def _read(self) -> None:
        self._strokes = [file.read() for file in self._files]
        self._undoable = [file for file in self._files if file.can_undo()]
        self._redoable = [file for file in self._files if file.can_redo()]

    def _edit(self, file: StrokeFile, edit: Callable[[], None]) -> None:
        with self.reporting_errors():
            edit()
            self._past.append(file)
            self._future.clear()
        self.reload()

    def _step(
        self, source: list[StrokeFile], to: list[StrokeFile], able: list[StrokeFile], step: Callable[[StrokeFile], None]
    ) -> None:
        """The order between the files is known only for what was done since the slide was opened."""
        if able:
            with self.reporting_errors():
                step(file := source.pop() if source else able[0])
                to.append(file)
            self.reload()


class CorrectionHistory(StrokeHistory):
    def __init__(self, folder: Path, parent: QObject) -> None:
        self._reviewed_file = StrokeFile(folder, "reviewed")
        super().__init__([StrokeFile(folder, "corrections"), self._reviewed_file], parent)
        self._follow()

    def review(self, shape: shapely.Geometry, is_reviewed: bool = True) -> None:
        file = self._reviewed_file
        self._edit(file, partial(file.paint if is_reviewed else file.erase, shape))

    def _follow(self) -> None:
        self.reviewed = self._strokes[1].by_class.get(REVIEWED)


class ExampleStrokes(StrokeHistory):
    def __init__(self, folder: Path, parent: QObject) -> None:
        super().__init__([StrokeFile(folder, "examples")], parent)
        self._teaching = Teaching()
        self._kept: Mapping[str, Colour] = {}
        self._reserved: Mapping[str, Colour] = {}
        self._others: Sequence[StrokeFile] = ()
        self._theirs: dict[str, Colour | None] = {}
        """The classes that have strokes on the other slides."""
        self._colours: dict[str, Colour] = {}

    def share(self, head_colours: Mapping[str, Colour], teaching: Teaching, others: Sequence[StrokeFile]) -> None:
        """List the classes of other slides too, and the head's if they are kept. New classes avoid its colours."""
        self._reserved, self._teaching, self._others = head_colours, teaching, others
        self._kept = head_colours if teaching.keeps_classes else {}
        with self.reporting_errors():
            self._read_others()
        self.reload()

    def save_teaching(self) -> None:
        with self.reporting_errors():
            if self.file.teaching() != self._teaching:
                self.file.set_teaching(self._teaching)

    def paint(self, shape: shapely.Geometry, class_name: str | None) -> None:
        self.save_teaching()
        with self.reporting_errors():
            if class_name and self.file.colours().get(class_name) != self._colours[class_name]:
                self._save_classes(self._colours)
        super().paint(shape, class_name)

    def change(self, examples: TrainingExamples) -> None:
        """A class was added, renamed, recoloured or removed. A name or a colour changes on the other slides too."""
        old, new = self._colours, {each.name: from_hex(each.colour) for each in examples.classes}
        gone, come = [name for name in old if name not in new], [name for name in new if name not in old]
        with self.reporting_errors():
            if gone and gone[0] in self._kept:
                raise PlutoError(f"'{gone[0]}' is one of the map's own classes, which are being kept.")
            if REVIEWED in come:
                raise PlutoError(f"'{REVIEWED}' is the name of reviewed areas. Give the class another.")
            for file in (self.file, *self._others) if gone and come else ():
                file.rename_class(gone[0], come[0])
            for name in (name for name in new if old.get(name, new[name]) != new[name]):
                for file in (self.file, *self._others):
                    file.set_colour(name, new[name])
            self._save_classes(new)
            self._read_others()
            if gone and not come:
                self._remove(gone[0])
        self.reload()

    def _read_others(self) -> None:
        self._theirs = {name: file.colours().get(name) for file in self._others for name in file.read().by_class}

    def _remove(self, name: str) -> None:
        self.file.remove_class(name)
        if name in self._theirs:
            self.say(f"'{name}' has no strokes here now. It stays in the list, as another slide has some.")

    def _save_classes(self, colours: Mapping[str, Colour]) -> None:
        self.file.set_colours({name: rgb for name, rgb in colours.items() if rgb != self._kept.get(name)})

    def _follow(self) -> None:
        known = self.file.colours()
        names = [*self._kept, *known, *self.strokes.by_class, *self._theirs]
        known = {**self._reserved, **{name: rgb for name, rgb in self._theirs.items() if rgb}, **known}
        names = list(dict.fromkeys(names or _FIRST_CLASSES))
        colours = class_colours([*known, *names], known)
        self._colours = {name: colours[name] for name in names}
        self.list_classes(self._colours)
