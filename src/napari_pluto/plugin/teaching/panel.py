"""The controls for teaching: classes to add and name, tools that draw examples, and saving the result as a head."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QPushButton, QWidget

from napari_pluto.analysis.teach.examples import TrainingExamples
from napari_pluto.colours import Colour
from napari_pluto.plugin.teaching.drawing import DrawingPanel, Tools
from napari_pluto.plugin.teaching.head_dialog import HeadDialog
from napari_pluto.plugin.teaching.tool import ExampleTool
from napari_pluto.plugin.widgets import row, set_blocker
from napari_pluto.plugin.widgets.background import Background


@dataclass(frozen=True)
class TeachingTerms:
    """The words, tools and limits that differ between teaching tissue classes and cell types."""

    one: str
    many: str
    drawings: str
    tools: Tools
    most_classes: int
    fewest_classes: int
    tab: str
    """Where a saved head is used."""
    rows: int = 4
    """Of the list of classes."""


class TeachingPanel(DrawingPanel):
    """A subclass fits a head to the examples, shows what it gives, and says what the user should do next."""

    head_saved = Signal(object)
    """Gives the head's file."""

    def __init__(self, tool: ExampleTool, terms: TeachingTerms, *class_controls: QWidget) -> None:
        super().__init__(tool, terms.tools, terms.one, terms.rows)
        self._terms, self.saving = terms, Background(self)
        self.reserved_colours: list[Colour] = []
        """The colours that no new class gets."""
        self.classes.setToolTip(f"Choose the {terms.one} to give examples of. Double-click to rename it.")
        titles = (f"Add {terms.one}", "Colour…", "Remove", "Save as head…")
        self.add_button, self.colour_button, self.remove_button, self.save_button = map(QPushButton, titles)
        self.lay_out(
            self.classes,
            row(self.add_button, self.colour_button, self.remove_button, *class_controls),
            row(*self.tools.values(), *tool.controls),
            self.hint,
            row(self.undo_button, self.redo_button, self.save_button),
        )
        self.add_button.clicked.connect(self._add_class)
        self.colour_button.clicked.connect(self._ask_for_colour)
        self.remove_button.clicked.connect(lambda: self.change(self.examples.without_class(self.classes.chosen)))
        self.save_button.clicked.connect(self._ask_for_name)
        self.classes.renamed.connect(self._rename)
        self.classes.doubleClicked.connect(self.classes.start_renaming)
        self.saving.busy_changed.connect(self.refresh)
        self.saving.finished.connect(self.head_saved)

    def head_writer(self, name: str, meant_for: str) -> Callable[[], Path] | None:
        """A function that saves the latest fit, to be run in a thread. It is None while there is no fit."""
        raise NotImplementedError

    def why_not_save(self) -> str:
        raise NotImplementedError

    def renamed(self, index: int, name: str) -> TrainingExamples:
        return self.examples.renamed(index, name)

    def change(self, examples: TrainingExamples) -> None:
        self.current_history.change(examples)

    def save_head(self, name: str, meant_for: str = "") -> None:
        """Save the head in the background. `head_saved` follows."""
        if write := self.head_writer(name, meant_for):
            self.saving.start(lambda progress: write())

    def refresh(self) -> None:
        super().refresh()
        one, many = self._terms.one, self._terms.many
        reason, count = ("", len(self.examples.classes)) if self.history else (self.blocker, 0)
        full = f"There can be {self._terms.most_classes} {many}." if count >= self._terms.most_classes else ""
        set_blocker(self.add_button, reason or full, f"Add a {one}.")
        set_blocker(self.colour_button, self.why_not_draw(), f"Change the chosen {one}'s colour.")
        last = f"Add another {one} first." if count <= self._terms.fewest_classes else ""
        removal = f"Remove the chosen {one} and its {self._terms.drawings}. Undo brings them back."
        set_blocker(self.remove_button, self.why_not_draw() or last, removal)
        reason = reason or ("Wait until the head is saved." if self.saving.is_running else self.why_not_save())
        set_blocker(self.save_button, reason, f"Keep these {many}, to use on other slides.")

    def _add_class(self) -> None:
        self.change(self.examples.with_new_class(self.reserved_colours))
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
