"""The controls for teaching: a list of classes, the tools that draw examples, and saving the result as a head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import napari
from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QHideEvent, QKeySequence, QShowEvent
from qtpy.QtWidgets import QAbstractButton, QColorDialog, QPushButton, QWidget

from napari_pluto.analysis.teach.examples import TrainingExamples
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.keys import Keys
from napari_pluto.plugin.teaching.head_dialog import HeadDialog
from napari_pluto.plugin.teaching.history import ExampleHistory
from napari_pluto.plugin.teaching.tool import ExampleTool
from napari_pluto.plugin.widgets import PlainLabel, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.class_list import ClassList
from napari_pluto.plugin.widgets.tab import Part


@dataclass(frozen=True)
class TeachingTerms:
    """The words, tools and limits that differ between teaching tissue classes and cell types."""

    one: str
    many: str
    drawings: str
    tools: Mapping[str, tuple[str, str]]
    """The title and hint of each of `ExampleTool`'s modes that is offered."""
    palette: Sequence[str]
    most_classes: int
    fewest_classes: int
    tab: str
    """Where a saved head is used."""


class TeachingPanel(Part, QWidget):
    """A subclass fits a head to the examples, shows what it gives, and says what the user should do next."""

    head_saved = Signal(object)
    """Gives the head's file."""

    def __init__(self, viewer: napari.Viewer, terms: TeachingTerms, *class_controls: QWidget) -> None:
        super().__init__()
        self._terms = terms
        self.document: Document | None = None
        self.history: ExampleHistory | None = None
        self.blocker = ""
        """Why nothing can be taught while there are no examples to edit."""
        self.class_notes: Mapping[str, str] = {}
        """What is shown beside each class's name."""
        self.tool, self.classes, self.hint = self.own(ExampleTool(viewer)), ClassList("choose"), PlainLabel()
        self.classes.setToolTip(f"Choose the {terms.one} to give examples of. Double-click to rename it.")
        self.saving, self._keys = Background(self), Keys(self, self.tool.canvas)
        titles = (f"Add {terms.one}", "Colour…", "Remove")
        self.add_button, self.colour_button, self.remove_button = map(QPushButton, titles)
        self.undo_button, self.redo_button, self.save_button = map(QPushButton, ("Undo", "Redo", "Save as head…"))
        self.tools = {mode: QPushButton(title) for mode, (title, _) in terms.tools.items()}
        column_layout(
            self,
            self.classes,
            row(self.add_button, self.colour_button, self.remove_button, *class_controls),
            row(*self.tools.values()),
            self.hint,
            row(self.undo_button, self.redo_button, self.save_button),
        )
        for button in self.findChildren(QAbstractButton):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # Space must reach the canvas, and press no button.
        self._connect()

    @property
    def examples(self) -> TrainingExamples:
        return self._history.examples

    def refit(self) -> None:
        """The examples have changed."""
        raise NotImplementedError

    def head_writer(self, name: str, meant_for: str) -> Callable[[], Path] | None:
        """A function that saves the latest fit, to be run in a thread. It is None while there is no fit."""
        raise NotImplementedError

    def why_not_save(self) -> str:
        raise NotImplementedError

    def advice(self) -> str:
        """How to use the active tool. A subclass may have more urgent advice."""
        return f"{self._terms.tools[self.tool.mode][1]} Hold Space to move the slide."

    def renamed(self, index: int, name: str) -> TrainingExamples:
        return self.examples.renamed(index, name)

    def edit_examples(self, document: Document | None, history: ExampleHistory | None) -> None:
        if self.history is not None:
            self.history.changed.disconnect(self._on_change)
        if history is not None:
            history.changed.connect(self._on_change)
        self.document, self.history, self.class_notes = document, history, {}
        self.classes.show_classes([], None, [])
        self._lay_tool()
        self.refresh()

    def change(self, examples: TrainingExamples) -> None:
        self._history.change(examples)

    def draw_next(self) -> None:
        """Activate a drawing tool, since a user who chooses a class means to give examples of it."""
        self.tool.take("region" if self.tool.mode == "region" else "stroke")

    def save_head(self, name: str, meant_for: str = "") -> None:
        """Save the head in the background. `head_saved` follows."""
        if write := self.head_writer(name, meant_for):
            self.saving.start(lambda progress: write())

    def refresh(self) -> None:
        history, one, many = self.history, self._terms.one, self._terms.many
        classes = self.examples.classes if history else ()
        names, colours = [each.name for each in classes], [QColor(each.colour).getRgb()[:3] for each in classes]
        self.classes.show_classes(names, colours, [self.class_notes.get(name, "") for name in names])
        if self.tool.mode and not classes:
            self.tool.take("")
        self.tool.class_index = max(self.classes.chosen, 0)
        self.tool.update()
        reason = "" if history else self.blocker
        full = f"There can be {self._terms.most_classes} {many}." if len(names) >= self._terms.most_classes else ""
        set_blocker(self.add_button, reason or full, f"Add a {one}.")
        no_class = reason or ("" if classes else f"Add a {one} first.")
        set_blocker(self.colour_button, no_class, f"Change the chosen {one}'s colour.")
        last = f"Add another {one} first." if len(classes) <= self._terms.fewest_classes else ""
        removal = f"Remove the chosen {one} and its {self._terms.drawings}. Undo brings them back."
        set_blocker(self.remove_button, no_class or last, removal)
        for mode, button in self.tools.items():
            button.setChecked(mode == self.tool.mode)
            set_blocker(button, no_class, self._terms.tools[mode][1])
        set_blocker(self.undo_button, "" if history and history.past else "There is nothing to undo.", "Ctrl+Z")
        set_blocker(self.redo_button, "" if history and history.future else "There is nothing to redo.", "Do it again.")
        reason = reason or ("Wait until the head is saved." if self.saving.is_running else self.why_not_save())
        set_blocker(self.save_button, reason, f"Keep these {many}, to use on other slides.")
        self.hint.setText(self.advice() if history else self.blocker)

    def showEvent(self, event: QShowEvent) -> None:
        self._lay_tool()

    def hideEvent(self, event: QHideEvent) -> None:
        self._lay_tool()

    @property
    def _history(self) -> ExampleHistory:
        assert self.history is not None
        return self.history

    def _connect(self) -> None:
        for mode, button in self.tools.items():
            button.setCheckable(True)
            button.clicked.connect(lambda is_checked, mode=mode: self.tool.take(mode if is_checked else ""))
        self.add_button.clicked.connect(self._add_class)
        self.colour_button.clicked.connect(self._ask_for_colour)
        self.remove_button.clicked.connect(lambda: self.change(self.examples.without_class(self.classes.chosen)))
        self.undo_button.clicked.connect(lambda: self._history.undo())
        self.redo_button.clicked.connect(lambda: self._history.redo())
        steps = {QKeySequence.StandardKey.Undo: self.undo_button, QKeySequence.StandardKey.Redo: self.redo_button}
        for standard, button in steps.items():
            for keys in QKeySequence.keyBindings(standard):
                self._keys.bind(keys, button.click, lambda: not self.tool.layer_has_tool)
        self.save_button.clicked.connect(self._ask_for_name)
        self.classes.renamed.connect(self._rename)
        self.classes.picked.connect(self.draw_next)
        self.classes.doubleClicked.connect(self.classes.start_renaming)
        for signal in (self.classes.currentItemChanged, self.tool.mode_changed, self.saving.busy_changed):
            signal.connect(self.refresh)
        self.saving.finished.connect(self.head_saved)

    def _lay_tool(self) -> None:
        self.tool.open(self.document if self.isVisible() else None, self.history)

    def _on_change(self) -> None:
        self.tool.cancel_drag()
        self.refit()
        self.refresh()

    def _add_class(self) -> None:
        self.change(self.examples.with_new_class(self._terms.palette))
        self.classes.choose(len(self.examples.classes) - 1)
        self.draw_next()
        self.classes.start_renaming()

    def _rename(self, index: int, name: str) -> None:
        if self.history:  # Teaching may have ended while the name was being typed.
            with self.reporting_errors():
                self.change(self.renamed(index, name))
        self.refresh()

    def _ask_for_colour(self) -> None:
        history, index = self.history, self.classes.chosen
        colour = QColorDialog.getColor(QColor(self.examples.classes[index].colour), self)
        if colour.isValid() and history is self.history:
            self.change(self.examples.recoloured(index, colour.name()))

    def _ask_for_name(self) -> None:
        dialog = HeadDialog(self, self._terms.tab)
        if dialog.exec():
            self.save_head(dialog.name.text(), dialog.tissue.text())
        dialog.deleteLater()
