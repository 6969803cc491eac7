"""The controls for drawing on a slide by class: the classes, the tools, Undo and Redo."""

from collections.abc import Mapping

from qtpy.QtCore import Qt
from qtpy.QtGui import QHideEvent, QKeySequence, QShowEvent
from qtpy.QtWidgets import QAbstractButton, QPushButton, QWidget

from napari_pluto.analysis.teach.examples import TrainingExamples
from napari_pluto.colours import from_hex
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.keys import Keys
from napari_pluto.plugin.teaching.history import History
from napari_pluto.plugin.teaching.tool import ExampleTool
from napari_pluto.plugin.widgets import PlainLabel, column_layout, set_blocker
from napari_pluto.plugin.widgets.class_list import ClassList
from napari_pluto.plugin.widgets.tab import Part

Tools = Mapping[str, tuple[str, str]]
"""The title and hint of each of a tool's modes that is offered."""


class DrawingPanel(Part, QWidget):
    """A subclass lays the controls out, and follows the drawings in `refit`."""

    def __init__(self, tool: ExampleTool, tools: Tools, one: str = "class", rows: int = 4) -> None:
        super().__init__()
        self._tool_words, self._one = tools, one
        self.document: Document | None = None
        self.history: History | None = None
        self.blocker = ""
        """Why nothing can be drawn while there is no history to edit."""
        self.class_notes: Mapping[str, str] = {}
        """What is shown beside each class's name."""
        self.tool, self.classes, self.hint = self.own(tool), ClassList("choose", rows), PlainLabel()
        self.undo_button, self.redo_button = QPushButton("Undo"), QPushButton("Redo")
        self.tools = {mode: QPushButton(title) for mode, (title, _) in tools.items()}
        self._keys = Keys(self, self.tool.canvas)
        for mode, button in self.tools.items():
            button.setCheckable(True)
            button.clicked.connect(lambda is_checked, mode=mode: self.tool.take(mode if is_checked else ""))
        self.undo_button.clicked.connect(lambda: self.current_history.undo())
        self.redo_button.clicked.connect(lambda: self.current_history.redo())
        steps = {QKeySequence.StandardKey.Undo: self.undo_button, QKeySequence.StandardKey.Redo: self.redo_button}
        for standard, button in steps.items():
            for keys in QKeySequence.keyBindings(standard):
                self._keys.bind(keys, button.click, lambda: not self.tool.layer_has_tool)
        self.classes.picked.connect(self.draw_next)
        for signal in (self.classes.currentItemChanged, self.tool.mode_changed):
            signal.connect(self.refresh)

    @property
    def examples(self) -> TrainingExamples:
        return self.current_history.examples

    def refit(self) -> None:
        """The classes or the drawings have changed."""
        raise NotImplementedError

    def advice(self) -> str:
        """How to use the active tool. A subclass may have more urgent advice."""
        return f"{self._tool_words[self.tool.mode][1]} Hold Space to move the slide."

    def lay_out(self, *rows: QWidget) -> None:
        column_layout(self, *rows)
        for button in self.findChildren(QAbstractButton):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # Space must reach the canvas, and press no button.

    def edit_examples(self, document: Document | None, history: History | None) -> None:
        if self.history is not None:
            self.history.changed.disconnect(self._on_change)
        if history is not None:
            history.changed.connect(self._on_change)
        self.document, self.history, self.class_notes = document, history, {}
        self.classes.show_classes([], None, [])
        self._lay_tool()
        self.refresh()

    def draw_next(self) -> None:
        """Activate a drawing tool, since a user who chooses a class means to draw with it."""
        self.tool.take("region" if self.tool.mode == "region" else "stroke")

    def why_not_draw(self) -> str:
        if self.history is None:
            return self.blocker
        return "" if self.examples.classes else f"Add a {self._one} first."

    def refresh(self) -> None:
        history = self.history
        classes = self.examples.classes if history else ()
        names, colours = [each.name for each in classes], [from_hex(each.colour) for each in classes]
        self.classes.show_classes(names, colours, [self.class_notes.get(name, "") for name in names])
        if self.tool.mode and not classes:
            self.tool.take("")
        self.tool.class_index = max(self.classes.chosen, 0)
        self.tool.update()
        for mode, button in self.tools.items():
            button.setChecked(mode == self.tool.mode)
            set_blocker(button, self.why_not_draw(), self._tool_words[mode][1])
        can_undo, can_redo = (history.can_undo, history.can_redo) if history else (False, False)
        set_blocker(self.undo_button, "" if can_undo else "There is nothing to undo.", "Ctrl+Z")
        set_blocker(self.redo_button, "" if can_redo else "There is nothing to redo.", "Do it again.")
        self.hint.setText(self.advice() if history else self.blocker)

    def showEvent(self, event: QShowEvent) -> None:
        self._lay_tool()

    def hideEvent(self, event: QHideEvent) -> None:
        self._lay_tool()

    @property
    def current_history(self) -> History:
        assert self.history is not None
        return self.history

    def _lay_tool(self) -> None:
        self.tool.open(self.document if self.isVisible() else None, self.history)

    def _on_change(self) -> None:
        self.tool.cancel_drag()
        self.refit()
        self.refresh()
