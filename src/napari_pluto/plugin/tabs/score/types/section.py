"""Cell types in the Score tab: the head that gives them, their legend, and the way in to teaching."""

from collections.abc import Mapping
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLabel, QPushButton, QWidget

from napari_pluto.colours import Colour, class_colours
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import KIND
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.app.project_head import ProjectHeadButton
from napari_pluto.plugin.tabs.score.types.choice import TypesChoice
from napari_pluto.plugin.tabs.score.types.teaching import TypesTeaching
from napari_pluto.plugin.widgets import Note, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.class_list import ClassList
from napari_pluto.plugin.widgets.head_picker import HeadPicker, needs_a_slide
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.nuclei.cell_types import CellTypeClassifier, StoredFeatures
from napari_pluto.storage.nuclei.table import CellTypePredictions

LEARNED_ON_H_AND_E = (
    "These types were learned on H&E, so on IHC they are unreliable. Press Teach and click a few cells."
)


class TypesSection(Part, QWidget):
    restyled = Signal()
    """A type was hidden or shown."""
    teaching_changed = Signal(bool)
    retyped = Signal(object)
    """Gives a document whose types have changed."""
    wants_types = Signal(object)
    """This document's nuclei lack the features that its head reads."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._choices: dict[Document, TypesChoice] = {}
        self._counts: Mapping[str, int] = {}
        self._listed: Document | None = None
        self._offered: Path | None = None
        self.heads, self.teach_button = HeadPicker(KIND), QPushButton()
        self.project_button = ProjectHeadButton(controller, KIND)
        self.teach_button.setCheckable(True)
        self.legend, self.note, self.teaching = ClassList("switch", 5), Note(), TypesTeaching(controller.viewer)
        self.legend.setToolTip("Untick a type to hide its nuclei. They still count.")
        choosing = row(QLabel("Cell types"), self.heads, self.teach_button, stretch=self.heads)
        column_layout(self, choosing, self.project_button, self.legend, self.note, self.teaching)
        self.heads.chosen.connect(self._choose_head)
        self.teach_button.clicked.connect(self.set_teaching)
        self.legend.switched.connect(self._switch)
        self.teaching.retyped.connect(self.retyped)
        self.teaching.head_saved.connect(self._offer_saved)
        self.listen(controller.changed, self._follow_slide)
        self.listen(controller.closing, self._forget)
        self._refresh()

    @property
    def is_teaching(self) -> bool:
        return self.teaching.document is not None

    def types(self, document: Document, progress: Progress = SILENT) -> CellTypePredictions | None:
        """A slide's types, with what was taught. This is slow for a large slide, and safe in any thread."""
        source = document.nuclei.shown
        return self._choice(document).types(source, progress) if source else None

    def hidden(self, document: Document) -> set[str]:
        """No type is hidden while teaching, since any nucleus may be wanted."""
        return set() if document is self.teaching.document else set(self._choice(document).hidden)

    def colours(self, document: Document) -> dict[str, Colour]:
        """The colours of the types, and of the classes that were given in the Correct tab."""
        classifier = self._choice(document).shown
        own = document.nuclei.colours() | (
            dict(zip(classifier.names, classifier.colours, strict=True)) if classifier else {}
        )
        return class_colours([*own | dict.fromkeys(self._counts)], own)

    def show_counts(self, counts: Mapping[str, int]) -> None:
        """Show how many nuclei of each type the current slide has."""
        self._counts = counts
        self.teaching.refit_if_stale()
        self._refresh()

    def set_ihc(self, is_ihc: bool) -> None:
        self.teaching.is_ihc = is_ihc
        self._refresh()

    def set_teaching(self, is_wanted: bool) -> None:
        taught, document = self.teaching.document, self._controller.current
        if taught and not is_wanted:
            self.teaching.end()
            self.teaching_changed.emit(False)
            self.retyped.emit(taught)
        elif is_wanted and document and not taught:
            with self.reporting_errors():
                if self._choice(document).head is None:
                    self.heads.choose(find_head(KIND))
                self.teaching.begin(document, choice := self._choice(document))
                self.teaching_changed.emit(True)
                if not self._has_features(document, choice):
                    self.wants_types.emit(document)
        self._refresh()

    def _choice(self, document: Document) -> TypesChoice:
        if document not in self._choices:
            self._choices.setdefault(document, TypesChoice(document))
        return self._choices[document]

    def _choose_head(self, head: Path) -> None:
        self.set_teaching(False)
        if (document := self._controller.current) is None:
            return self.say(needs_a_slide(head))
        with self.reporting_errors():
            document.choices.choose_head(KIND, head)
            choice = self._choices[document] = TypesChoice(document)
            self.retyped.emit(document)
            if document.nuclei.count and not self._has_features(document, choice):
                self.wants_types.emit(document)
        self._refresh()

    @staticmethod
    def _has_features(document: Document, choice: TypesChoice) -> bool:
        return bool(document.nuclei.shown and StoredFeatures(document.nuclei.shown, choice.untaught).exists())

    def _follow_slide(self) -> None:
        if self._controller.measurable is not self._listed:
            self._listed, self._counts, self._offered = self._controller.measurable, {}, None
            self.set_teaching(False)
        self._refresh()

    def _forget(self, document: Document) -> None:
        if document is self.teaching.document:
            self.teaching.end()
            self.teaching_changed.emit(False)
        self._choices.pop(document, None)

    def _switch(self, name: str, is_shown: bool) -> None:
        if document := self._controller.current:
            hidden = self._choice(document).hidden
            (hidden.discard if is_shown else hidden.add)(name)
            self.restyled.emit()

    def _offer_saved(self, head: Path) -> None:
        """This slide keeps its clicks, which give the same types, so that teaching can go on."""
        self.heads.refresh()
        self.say(f"Saved the head '{head.stem}'. Choose it under Cell types, for another slide or for the project.")

    def _refresh(self) -> None:
        document = self._controller.measurable
        classifier = self._choice(document).shown if document and self._counts else None
        self.heads.show_head(head := self._choice(document).head if document else None)
        if head != self._offered:
            self._offered = head
            self.project_button.offer(head)
        self.teach_button.setChecked(self.is_teaching)
        self.teach_button.setText("Done" if self.is_teaching else "Teach")
        reason = self._controller.blocker or ("" if document and document.nuclei.count else "Score some nuclei first.")
        hint = "Your clicks are kept." if self.is_teaching else "Correct the types or add your own, by clicking cells."
        set_blocker(self.teach_button, "" if self.is_teaching else reason, hint)
        reason = "Press Done first." if self.is_teaching else ""
        set_blocker(self.heads, reason, "The head that gives each nucleus of this slide its type.")
        if document:
            colours, counts, total = self.colours(document), self._counts.values(), sum(self._counts.values()) or 1
            columns = [f"{count:,}" for count in counts], [f"{count / total:.0%}" for count in counts]
            swatches = [colours[name] for name in self._counts]
            self.legend.show_classes(list(self._counts), swatches, *columns, hidden=self.hidden(document))
        self.legend.setVisible(bool(document and self._counts) and not self.is_teaching)
        self.note.setText(self._note_on(head, classifier) if document and not self.is_teaching else "")

    def _note_on(self, head: Path | None, classifier: CellTypeClassifier | None) -> str:
        if head is None:
            return "This slide was last scored without types. Choose a head to have them."
        if classifier and not head.is_file():
            return f"These types are from the head '{head.stem}', which is gone. Choose one to type more."
        if classifier and self.teaching.is_ihc and classifier.is_from_h_and_e:
            return LEARNED_ON_H_AND_E
        return f"With what you taught on {classifier.clicks:,} nuclei." if classifier and classifier.clicks else ""
