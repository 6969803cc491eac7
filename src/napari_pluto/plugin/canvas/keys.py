"""Keys that work on the canvas while a page of the panel is in sight."""

from collections.abc import Callable

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import QAbstractSpinBox, QApplication, QLineEdit, QPlainTextEdit, QTextEdit, QWidget

from napari_pluto.plugin.widgets.tab import Part

UNDO_KEYS, REDO_KEYS = "Ctrl+Z", "Ctrl+Shift+Z"
_TYPED_INTO = (QLineEdit, QAbstractSpinBox, QTextEdit, QPlainTextEdit)


class Keys(Part, QObject):
    """Key bindings that come before napari's, where the selected layer would take keys such as Undo."""

    def __init__(self, page: QWidget, canvas: QWidget) -> None:
        super().__init__(page)
        self._page, self._canvas = page, canvas
        self.bound: dict[str, tuple[Callable[[], object], Callable[[], bool]]] = {}
        for widget in (page, canvas):
            widget.installEventFilter(self)

    def bind(
        self, keys: str | QKeySequence, action: Callable[[], object], when: Callable[[], bool] = lambda: True
    ) -> None:
        self.bound[QKeySequence(keys).toString()] = action, when

    def release(self) -> None:
        self._canvas.removeEventFilter(self)
        self.bound = {}

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if kind not in (QEvent.Type.Enter, QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress):
            return False
        is_typing = isinstance(QApplication.focusWidget(), _TYPED_INTO)
        if not self._page.isVisible() or (is_typing and watched is self._page):
            return False
        if kind == QEvent.Type.Enter:
            if watched is self._canvas and not is_typing:
                self._canvas.setFocus()
            return False
        modifiers = event.modifiers() & ~Qt.KeyboardModifier.KeypadModifier
        action, when = self.bound.get(QKeySequence(modifiers.value | event.key()).toString(), (None, bool))
        if action is None or not when():
            return False
        event.accept()
        if kind == QEvent.Type.KeyPress:
            action()
        return True


def native(keys: str) -> str:
    """Name the keys as this operating system does."""
    return QKeySequence(keys).toString(QKeySequence.SequenceFormat.NativeText).replace("Return", "Enter")
