"""Teach by example: classes, drawing tools, and saving the result as a head."""

from functools import partial
from pathlib import Path

import napari
from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QHideEvent, QShowEvent
from qtpy.QtWidgets import QColorDialog, QPushButton

from napari_pluto.errors import PlutoError
from napari_pluto.inference.explore_features import Features
from napari_pluto.inference.teach import Taught, teach
from napari_pluto.inference.teach_head import save_taught_head
from napari_pluto.inference.teach_lesson import MAX_CLASSES, Lesson, lesson_path
from napari_pluto.plugin.background import Background, Work
from napari_pluto.plugin.explore_pages import Page, Scene
from napari_pluto.plugin.heatmap_colours import class_colours
from napari_pluto.plugin.heatmap_legend import area_text
from napari_pluto.plugin.teach_classes import ClassList
from napari_pluto.plugin.teach_dialog import HeadDialog
from napari_pluto.plugin.teach_notebook import Notebook
from napari_pluto.plugin.teach_sheet import TeachSheet
from napari_pluto.plugin.widgets import column_layout, plain_label, row, set_blocker

_TOOLS = {
    "stroke": "Click or drag over tissue of the chosen class.",
    "region": "Drag around tissue of the chosen class.",
    "move": "Drag a drawing to another place.",
    "erase": "Click a drawing to delete it.",
}
_PALETTE = [f"#{colour.tobytes().hex()}" for colour in class_colours(MAX_CLASSES)]


class TeachPage(Page):
    head_saved = Signal(object)

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self.notebook: Notebook | None = None
        self.taught: Taught | None = None
        """What the map shows, while that is up to date."""
        self._notebooks: dict[Path, Notebook] = {}
        self._fault = ""
        self._figures: dict[str, str] = {}
        self.sheet, self.classes, self.hint = TeachSheet(viewer), ClassList(), plain_label()
        self.saving = Background(self)
        self.add_button, self.colour_button, self.remove_button = map(QPushButton, ("Add class", "Colour…", "Remove"))
        self.undo_button, self.redo_button, self.save_button = map(QPushButton, ("Undo", "Redo", "Save as head…"))
        self.tools = {tool: QPushButton(tool.capitalize()) for tool in _TOOLS}
        column_layout(
            self,
            self.classes,
            row(self.add_button, self.colour_button, self.remove_button),
            row(*self.tools.values()),
            self.hint,
            row(self.undo_button, self.redo_button, self.save_button),
        )
        for button in self.findChildren(QPushButton):
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # Space must reach the canvas, and press no button.
        for tool, button in self.tools.items():
            button.setCheckable(True)
            button.clicked.connect(partial(self._take_tool, tool))
        self.add_button.clicked.connect(self._add_class)
        self.colour_button.clicked.connect(self._ask_for_colour)
        self.remove_button.clicked.connect(self._remove_class)
        self.undo_button.clicked.connect(lambda: self._book.undo())
        self.redo_button.clicked.connect(lambda: self._book.redo())
        self.save_button.clicked.connect(self._ask_for_name)
        self.classes.renamed.connect(self._rename)
        self.classes.currentItemChanged.connect(self._describe)
        self.classes.itemClicked.connect(self._draw_next)
        self.sheet.tool_changed.connect(self._describe)
        self.saving.finished.connect(self._announce_head)
        self.saving.failed.connect(self.said)
        self.saving.ended.connect(self._describe)
        self._describe()

    @property
    def has_work(self) -> bool:
        """Whether the user has drawn on this slide before."""
        return bool(self._fault or (self.notebook and self.notebook.lesson.drawings))

    def open(self, scene: Scene | None) -> None:
        super().open(scene)
        self.classes.show_classes([], [])
        self.notebook, self.taught, self._fault, self._figures = None, None, "", {}
        if scene is not None:
            try:
                self.notebook = self._notebook_at(lesson_path(scene.document.root, scene.document.slide.fingerprint))
            except PlutoError as error:
                self._fault = str(error)
        self._lay_sheet()
        self._show_lesson()

    def work(self, features: Features) -> Work | None:
        return partial(teach, features, self.notebook.lesson) if self.notebook else None

    def show_result(self, scene: Scene, result: Taught) -> None:
        self.taught, classes = result, self._book.lesson.classes
        if result.winners is None:
            scene.heatmap.set_shown(False)
            figures = [f"{count:,} tile{'s' * (count != 1)} marked" for count in result.marked.tolist()]
        else:
            colours = [QColor(each.colour).getRgb()[:3] for each in classes]
            scene.heatmap.show_classes(scene.features.tiles, result.winners, colours)
            figures = [f"{area_text(area)} mm²" for area in scene.areas_mm2(result.winners, len(classes))]
        named = zip(classes, figures, result.marked, strict=True)
        self._figures = {each.name: figure if count else "no examples" for each, figure, count in named}
        self._show_lesson()

    def save_head(self, name: str, tissue: str = "") -> None:
        """In the background; `head_saved` follows."""
        if self.scene is None or self.taught is None:
            return
        slide, features = self.scene.document.slide, self.scene.features
        save = partial(save_taught_head, name, tissue, slide.path, features, self._book.lesson, self.taught)
        self.saving.start(lambda on_progress: save())
        self._describe()

    def close_notebooks(self, keep: set[Path]) -> None:
        for path in self._notebooks.keys() - keep:
            self._notebooks.pop(path).close()

    def shut_down(self) -> None:
        super().shut_down()
        self.saving.shut_down()
        self.close_notebooks(set())
        self.sheet.shut_down()

    def showEvent(self, event: QShowEvent) -> None:
        self._lay_sheet()

    def hideEvent(self, event: QHideEvent) -> None:
        self._lay_sheet()

    @property
    def _book(self) -> Notebook:
        assert self.notebook is not None
        return self.notebook

    def _notebook_at(self, path: Path) -> Notebook:
        if path not in self._notebooks:
            notebook = self._notebooks[path] = Notebook(path, self)
            if not notebook.lesson.classes:
                notebook.lesson = notebook.lesson.with_new_class(_PALETTE).with_new_class(_PALETTE)
            notebook.changed.connect(self._on_change)
            notebook.failed.connect(self.said)
        return self._notebooks[path]

    def _lay_sheet(self) -> None:
        document = self.scene.document if self.scene and self.isVisible() else None
        if document is not None or self.sheet.document is not None:
            self.sheet.open(document, self.notebook)

    def _on_change(self) -> None:
        self.taught = None
        self._show_lesson()
        self.outdated.emit()

    def _show_lesson(self) -> None:
        classes = self.notebook.lesson.classes if self.notebook else ()
        self.classes.show_classes(classes, [self._figures.get(each.name, "") for each in classes])
        if self.sheet.document is not None:
            self.sheet.update()
            if self.sheet.tool and not classes:
                self.sheet.take_tool("")
        self._describe()

    def _take_tool(self, tool: str, is_taken: bool) -> None:
        self.sheet.take_tool(tool if is_taken else "")

    def _draw_next(self) -> None:
        """Whoever chooses a class means to draw it."""
        self.sheet.take_tool("region" if self.sheet.tool == "region" else "stroke")

    def _add_class(self) -> None:
        self._book.change(self._book.lesson.with_new_class(_PALETTE))
        self.classes.choose(len(self._book.lesson.classes) - 1)
        self._draw_next()
        self.classes.editItem(self.classes.currentItem(), 0)

    def _remove_class(self) -> None:
        self._book.change(self._book.lesson.without_class(self.classes.chosen))

    def _rename(self, index: int, name: str) -> None:
        try:
            self._book.change(self._book.lesson.renamed(index, name))
        except PlutoError as error:
            self.said.emit(str(error))
        self._show_lesson()

    def _ask_for_colour(self) -> None:
        book, index = self._book, self.classes.chosen
        colour = QColorDialog.getColor(QColor(book.lesson.classes[index].colour), self)
        if colour.isValid():
            book.change(book.lesson.recoloured(index, colour.name()))

    def _ask_for_name(self) -> None:
        dialog = HeadDialog(self)
        if dialog.exec():
            self.save_head(dialog.name.text(), dialog.tissue.text())
        dialog.deleteLater()

    def _announce_head(self, path: Path) -> None:
        self.said.emit(f"Saved the head '{path.stem}'. Use it on any slide, in the Classify tab.")
        self.head_saved.emit(path)

    def _describe(self) -> None:
        book, taught, chosen = self.notebook, self.taught, self.classes.chosen
        self.sheet.owner = max(chosen, 0)
        reason = "" if book else self._fault or "Embed the slide first."
        is_full = book is not None and len(book.lesson.classes) >= MAX_CLASSES
        set_blocker(self.add_button, reason or is_full * f"There can be {MAX_CLASSES} classes.", "Add a class.")
        no_class = reason or (chosen < 0) * "Add a class first."
        set_blocker(self.colour_button, no_class, "Change the chosen class's colour.")
        set_blocker(self.remove_button, no_class, "Remove the chosen class and its drawings. Undo brings them back.")
        for tool, button in self.tools.items():
            button.setChecked(tool == self.sheet.tool)
            set_blocker(button, no_class, _TOOLS[tool])
        set_blocker(self.undo_button, "" if book and book.past else "There is nothing to undo.", "Ctrl+Z")
        set_blocker(self.redo_button, "" if book and book.future else "There is nothing to redo.", "Do it again.")
        if taught is None or self.saving.is_running:
            reason = reason or "Wait a moment for the map."
        elif taught.weights is None:
            reason = "Draw on the tissue for at least two classes."
        set_blocker(self.save_button, reason, "Keep these classes, to use on other slides.")
        self.hint.setText(self._fault or (self._advice(book.lesson) if book else ""))

    def _advice(self, lesson: Lesson) -> str:
        if self.taught and len(lesson.drawings) - 1 in self.taught.idle:
            return "The last drawing is on no embedded tile, so it teaches nothing."
        if not self.sheet.tool:
            return "Click a class, then draw on its tissue. The map needs two classes."
        return f"{_TOOLS[self.sheet.tool]} Hold Space to move the slide."
