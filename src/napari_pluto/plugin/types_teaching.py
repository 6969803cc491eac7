"""Teaching cell types: the list of types, the tools that mark nuclei, and saving the result as a head."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import napari
from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QHideEvent, QShowEvent
from qtpy.QtWidgets import QCheckBox, QColorDialog, QPushButton, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.inference.teach_lesson import Lesson
from napari_pluto.inference.teach_types import (
    ENOUGH_CLICKS,
    HeldNuclei,
    TaughtTypes,
    first_lesson,
    hold_nuclei,
    teach_types,
)
from napari_pluto.inference.teach_types_files import keep_taught, save_taught_types
from napari_pluto.models.types_head import MAX_TYPES
from napari_pluto.plugin.background import Background, OnProgress
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.teach_classes import ClassList
from napari_pluto.plugin.teach_dialog import HeadDialog
from napari_pluto.plugin.teach_notebook import Notebook
from napari_pluto.plugin.teach_sheet import TeachSheet
from napari_pluto.plugin.types_choice import TypesChoice
from napari_pluto.plugin.widgets import column_layout, plain_label, row, set_blocker
from napari_pluto.results.corrected import CorrectedStore
from napari_pluto.results.nucleus_table import Types, is_tumour
from napari_pluto.results.stored_types import StoredFeatures, keep_typing

_TOOLS = {
    "stroke": ("Click", "Click nuclei of the chosen type."),
    "region": ("Lasso", "Drag around nuclei of the chosen type."),
    "erase": ("Erase", "Click a mark to delete it."),
}
_PALETTE = ["#00ff50", "#4678ff", "#ff7800", "#ffffff", "#ff3cff", "#00823c", "#000000", "#ff1414", "#00e6ff"]
_TUMOUR_TIP = "Only the tumour type's percent positive is called the Ki-67 index."


@dataclass
class _Sitting:
    """One slide being taught. Its features are in memory for as long as this lasts."""

    document: Document
    choice: TypesChoice
    notebook: Notebook
    nuclei: HeldNuclei | None = None
    stamp: object = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def fit(self, source: CorrectedStore, lesson: Lesson, on_progress: OnProgress) -> tuple[TaughtTypes, Types] | None:
        head = self.choice.untaught
        with self.lock:  # A fit that a later click has replaced may still be running.
            if (stamp := self.stamp_of(source)) != self.stamp:
                self.nuclei, self.stamp = hold_nuclei(source, head), stamp
            if (nuclei := self.nuclei) is None:
                return None
            on_progress(0, 0)
            taught = teach_types(nuclei, head, lesson)
            on_progress(0, 0)
            keep_taught(source, head, lesson, taught.typing)
            keep_typing(source, taught.typing)
        return taught, taught.typing.types(nuclei.keys, taught.typing.codes(nuclei.features))

    def stamp_of(self, source: CorrectedStore) -> object:
        features = StoredFeatures(source, self.choice.untaught)
        return features.folder, features.last_change(), source.corrections.revision()


class TypesTeaching(QWidget):
    retyped = Signal(object)
    head_saved = Signal(object)
    said = Signal(str)

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self.taught: TaughtTypes | None = None
        """What the view shows, while that is up to date."""
        self._sitting: _Sitting | None = None
        self.is_ihc = False
        self._marked: Mapping[str, int] = {}
        self.sheet, self.classes, self.hint = TeachSheet(viewer), ClassList(), plain_label()
        self.classes.setToolTip("Choose the type to click. Double-click to rename it.")
        self.fitting, self.saving = Background(self), Background(self)
        self.add_button, self.colour_button, self.remove_button = map(QPushButton, ("Add type", "Colour…", "Remove"))
        self.undo_button, self.redo_button, self.save_button = map(QPushButton, ("Undo", "Redo", "Save as head…"))
        self.tumour_box = QCheckBox("Tumour")
        self.tools = {tool: QPushButton(title) for tool, (title, _) in _TOOLS.items()}
        column_layout(
            self,
            self.classes,
            row(self.add_button, self.colour_button, self.remove_button, self.tumour_box),
            row(*self.tools.values()),
            self.hint,
            row(self.undo_button, self.redo_button, self.save_button),
        )
        for button in (*self.findChildren(QPushButton), self.tumour_box):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # Space must reach the canvas, and press no button.
        for tool, button in self.tools.items():
            button.setCheckable(True)
            button.clicked.connect(partial(self._take_tool, tool))
        self.add_button.clicked.connect(self._add_type)
        self.colour_button.clicked.connect(self._ask_for_colour)
        self.remove_button.clicked.connect(lambda: self._book.change(self._lesson.without_class(self.classes.chosen)))
        self.tumour_box.clicked.connect(self._mark_as_tumour)
        self.undo_button.clicked.connect(lambda: self._book.undo())
        self.redo_button.clicked.connect(lambda: self._book.redo())
        self.save_button.clicked.connect(self._ask_for_name)
        self.classes.renamed.connect(self._rename)
        self.classes.currentItemChanged.connect(self._describe)
        self.classes.itemClicked.connect(self._mark_next)
        self.sheet.tool_changed.connect(self._describe)
        self.fitting.finished.connect(self._show_fit)
        self.saving.finished.connect(self.head_saved)
        for work in (self.fitting, self.saving):
            work.failed.connect(self.said)
            work.ended.connect(self._describe)
        self.hide()

    @property
    def document(self) -> Document | None:
        return self._sitting.document if self._sitting else None

    def begin(self, document: Document, choice: TypesChoice) -> None:
        """A head or clicks that cannot be read are a `PlutoError`."""
        first, notebook = first_lesson(choice.untaught), Notebook(choice.lesson_path, self)
        if not notebook.lesson.classes:
            notebook.lesson = first
        notebook.changed.connect(self._refit)
        notebook.failed.connect(self.said)
        self._sitting, self._marked = _Sitting(document, choice, notebook), {}
        self.show()
        self._refit()

    def end(self) -> None:
        self.fitting.shut_down()
        if sitting := self._sitting:
            self._sitting = self.taught = None
            self.sheet.open(None, None)
            sitting.notebook.close()
            sitting.choice.lesson = sitting.choice.preview = None
        self.hide()

    def catch_up(self) -> None:
        """With nuclei that were typed or corrected meanwhile."""
        if (sitting := self._sitting) and (source := sitting.document.nuclei.shown):
            is_stale = sitting.stamp not in (None, sitting.stamp_of(source))
            if is_stale and not self.fitting.is_running:
                self._refit()

    def save_head(self, name: str, meant_for: str = "") -> None:
        """In the background; `head_saved` follows."""
        if (sitting := self._sitting) and (taught := self.taught):
            start, slide = sitting.choice.head, sitting.document.slide.path
            save = partial(save_taught_types, name, meant_for, start, slide, taught, self.is_ihc)
            self.saving.start(lambda on_progress: save())
            self._describe()

    def shut_down(self) -> None:
        self.end()
        self.saving.shut_down()
        self.sheet.shut_down()

    def showEvent(self, event: QShowEvent) -> None:
        if self._sitting:
            self.sheet.open(self._sitting.document, self._book)
            self._mark_next()

    def hideEvent(self, event: QHideEvent) -> None:
        if self._sitting:
            self.sheet.open(None, None)

    @property
    def _book(self) -> Notebook:
        assert self._sitting is not None
        return self._sitting.notebook

    @property
    def _lesson(self) -> Lesson:
        return self._book.lesson

    def _refit(self) -> None:
        assert self._sitting is not None
        self.taught, self._sitting.choice.lesson = None, self._lesson
        if source := self._sitting.document.nuclei.shown:
            self.fitting.start(partial(self._sitting.fit, source, self._lesson))
        self.sheet.update()
        self._show_lesson()

    def _show_fit(self, result: tuple[TaughtTypes, Types] | None) -> None:
        if result and self._sitting:
            self.taught, self._sitting.choice.preview = result
            self._sitting.choice.shown, self._marked = self.taught.typing, self.taught.marked
            self.retyped.emit(self._sitting.document)
            self._show_lesson()

    def _show_lesson(self) -> None:
        figures = [f"{self._marked.get(each.name, 0):,} marked" for each in self._lesson.classes]
        self.classes.show_classes(self._lesson.classes, figures)
        self._describe()

    def _take_tool(self, tool: str, is_taken: bool) -> None:
        self.sheet.take_tool(tool if is_taken else "")

    def _mark_next(self) -> None:
        """Whoever chooses a type means to mark it."""
        self.sheet.take_tool("region" if self.sheet.tool == "region" else "stroke")

    def _add_type(self) -> None:
        self._book.change(self._lesson.with_new_class(_PALETTE))
        self.classes.choose(len(self._lesson.classes) - 1)
        self._mark_next()
        self.classes.editItem(self.classes.currentItem(), 0)

    def _rename(self, index: int, name: str) -> None:
        if self._sitting is None:  # Teaching ended while the name was being typed.
            return
        try:
            lesson = self._lesson.renamed(index, name)
            is_first_tumour = is_tumour(name) and not any(each.is_tumour for each in lesson.classes)
            self._book.change(lesson.with_tumour(index) if is_first_tumour else lesson)
        except PlutoError as error:
            self.said.emit(str(error))
        self._show_lesson()

    def _mark_as_tumour(self, is_marked: bool) -> None:
        self._book.change(self._lesson.with_tumour(self.classes.chosen if is_marked else None))

    def _ask_for_colour(self) -> None:
        index = self.classes.chosen
        colour = QColorDialog.getColor(QColor(self._lesson.classes[index].colour), self)
        if colour.isValid() and self._sitting:
            self._book.change(self._lesson.recoloured(index, colour.name()))

    def _ask_for_name(self) -> None:
        dialog = HeadDialog(self, "Score")
        if dialog.exec():
            self.save_head(dialog.name.text(), dialog.tissue.text())
        dialog.deleteLater()

    def _describe(self) -> None:
        if self._sitting is None:
            return
        book, classes, chosen = self._book, self._lesson.classes, max(self.classes.chosen, 0)
        self.sheet.owner = chosen
        set_blocker(self.add_button, (len(classes) >= MAX_TYPES) * f"There can be {MAX_TYPES} types.", "Add a type.")
        set_blocker(self.colour_button, "", "Change the chosen type's colour.")
        only = (len(classes) < 2) * "Add another type first."
        set_blocker(self.remove_button, only, "Remove the chosen type and its marks. Undo brings them back.")
        set_blocker(self.tumour_box, "", f"Whether the chosen type is tumour. {_TUMOUR_TIP}")
        self.tumour_box.setChecked(chosen < len(classes) and classes[chosen].is_tumour)
        for tool, button in self.tools.items():
            button.setChecked(tool == self.sheet.tool)
            set_blocker(button, "", _TOOLS[tool][1])
        set_blocker(self.undo_button, "" if book.past else "There is nothing to undo.", "Ctrl+Z")
        set_blocker(self.redo_button, "" if book.future else "There is nothing to redo.", "Do it again.")
        set_blocker(self.save_button, self._why_not_save(), "Keep these types, to use on other slides.")
        self.hint.setText(self._advice())

    def _why_not_save(self) -> str:
        if self.taught is None or self.saving.is_running:
            return "Wait a moment for the types."
        if not self.taught.typing.clicks or len(self.taught.typing.names) < 2:
            return "Click some nuclei first. A head needs two types."
        return ""

    def _advice(self) -> str:
        if self.taught and len(self._lesson.drawings) - 1 in self.taught.idle:
            return "The last mark is on no typed nucleus, so it teaches nothing."
        if self._lesson.drawings and self.sheet.tool:
            return f"{_TOOLS[self.sheet.tool][1]} Hold Space to move the slide."
        return f"Choose a type, then click {ENOUGH_CLICKS} or more of its nuclei. Those in a wrong colour teach most."
