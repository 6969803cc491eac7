"""Files that are dropped on napari's canvas or on the list."""

import re
from collections.abc import Callable
from pathlib import Path

from qtpy.QtCore import QEvent, QObject, Qt, QTimer, Signal
from qtpy.QtWidgets import QWidget

from napari_pluto.plugin.io.reader import is_slide
from napari_pluto.plugin.widgets.tab import Part

_DRAGS = (QEvent.Type.DragEnter, QEvent.Type.DragMove, QEvent.Type.Drop)
_HEAD_BYTES = 4096


class Drops(Part, QObject):
    """Takes folders, lists and slides. napari gets other files, and any drop with Shift or Alt held."""

    dropped = Signal(list)

    def __init__(self, tab: QWidget, napari_widgets: list[QWidget], has_project: Callable[[], bool]) -> None:
        super().__init__(tab)
        self._tab, self._widgets, self._has_project = tab, [tab, *napari_widgets], has_project
        tab.setAcceptDrops(True)
        for widget in self._widgets:
            widget.installEventFilter(self)

    def release(self) -> None:
        for widget in self._widgets:
            widget.removeEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() not in _DRAGS or (event.type() != QEvent.Type.Drop and watched is not self._tab):
            return False
        urls = event.mimeData().urls()
        if not urls or not all(url.isLocalFile() for url in urls):
            return False
        if event.type() == QEvent.Type.Drop:
            paths = [Path(url.toLocalFile()) for url in urls]
            if watched is not self._tab and (
                event.modifiers() != Qt.KeyboardModifier.NoModifier or not self._takes(paths)
            ):
                return False
            # A dialog inside the drop would hold up the program that the files came from.
            QTimer.singleShot(0, lambda: self.dropped.emit(paths))
        event.setDropAction(Qt.DropAction.CopyAction)  # After a move, a file manager would delete the slides.
        event.accept()
        return True

    def _takes(self, paths: list[Path]) -> bool:
        if len(paths) == 1 and is_slide(paths[0]):
            return self._has_project()
        return all(path.is_dir() or is_slide(path) or _is_list(path) for path in paths)


def _is_list(path: Path) -> bool:
    """napari's own tables, of points and shapes, have no column of slides."""
    try:
        with path.open("rb") as file:
            return path.suffix.lower() in (".csv", ".tsv") and bool(
                re.search(rb"(?i)slide|wsi", file.read(_HEAD_BYTES))
            )
    except OSError:
        return False
