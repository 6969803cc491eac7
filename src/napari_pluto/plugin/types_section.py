"""Cell types in the Score tab: the head that gives them, their legend, and the way in to teaching."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QLabel, QPushButton, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.inference.types_heads import SHIPPED
from napari_pluto.models.cards import SHIPPED_DIR, SUFFIX, list_heads
from napari_pluto.models.types_head import KIND
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.slide_section import SlideSection
from napari_pluto.plugin.types_choice import TypesChoice
from napari_pluto.plugin.types_legend import TypesLegend
from napari_pluto.plugin.types_teaching import TypesTeaching
from napari_pluto.plugin.widgets import column_layout, narrow_combo, plain_label, row, set_blocker
from napari_pluto.results.correction_notes import Colour
from napari_pluto.results.nucleus_table import Types
from napari_pluto.results.stored_types import StoredFeatures, last_typing, type_colours

LEARNED_ON_H_AND_E = (
    "These types were learned on H&E, so on IHC they are unreliable. Press Teach and click a few cells."
)


class TypesSection(QWidget):
    said = Signal(str)
    restyled = Signal()
    """A type was hidden or shown."""
    teaching_changed = Signal(bool)
    retyped = Signal(object)
    """`types` of this document would now give others."""
    wants_typing = Signal(object)
    """This document's nuclei lack the features that its head reads."""

    def __init__(self, slides: SlideSection) -> None:
        super().__init__()
        self._slides = slides
        self._choices: dict[Document, TypesChoice] = {}
        self._usual = SHIPPED_DIR / f"{SHIPPED}{SUFFIX}"
        """The head for a slide that has no types yet: the last that was chosen or saved."""
        self._counts: Mapping[str, int] = {}
        self._listed: Document | None = None
        self.heads, self.teach_button = narrow_combo(), QPushButton()
        self.teach_button.setCheckable(True)
        self.legend, self.note, self.teaching = TypesLegend(), plain_label(), TypesTeaching(slides.viewer)
        choosing = row(QLabel("Cell types"), self.heads, self.teach_button, stretch=self.heads)
        column_layout(self, choosing, self.legend, self.note, self.teaching)
        self.heads.activated.connect(lambda index: self.use_head(self.heads.itemData(index)))
        self.teach_button.clicked.connect(self.set_teaching)
        self.legend.switched.connect(self._switch)
        self.teaching.said.connect(self.said)
        self.teaching.retyped.connect(self.retyped)
        self.teaching.head_saved.connect(self._offer_saved)
        slides.changed.connect(self._follow_slide)
        slides.closing.connect(self._forget)
        self._list_heads()

    @property
    def is_teaching(self) -> bool:
        return self.teaching.document is not None

    @property
    def head_in_use(self) -> Path:
        return self.head(document) if (document := self._slides.measurable) else self._usual

    def head(self, document: Document) -> Path:
        return self._choice(document).head

    def types(self, document: Document) -> Types | None:
        """With what was taught. It is slow for a large slide, and safe in any thread."""
        source = document.nuclei.shown
        return self._choice(document).types(source) if source else None

    def hidden(self, document: Document) -> set[str]:
        """None while teaching, where any nucleus may be wanted."""
        return set() if document is self.teaching.document else set(self._choice(document).hidden)

    def colours(self, document: Document) -> dict[str, Colour]:
        """Of the types, and of the classes that were given in the Correct tab."""
        typing = self._choice(document).shown
        own = document.nuclei.colours() | (dict(zip(typing.names, typing.colours, strict=True)) if typing else {})
        return type_colours([*own | dict.fromkeys(self._counts)], own)

    def show_counts(self, counts: Mapping[str, int]) -> None:
        """Of the current slide."""
        self._counts = counts
        self.teaching.catch_up()
        self._describe()

    def set_ihc(self, is_ihc: bool) -> None:
        self.teaching.is_ihc = is_ihc
        self._describe()

    def use_head(self, head: Path) -> None:
        """For the current slide, and for those that have no types yet."""
        self.set_teaching(False)
        self._make_usual(head)
        if (document := self._slides.current) and head != self.head(document):
            choice = self._choices[document] = TypesChoice(document, head)
            self.retyped.emit(document)
            try:
                if document.nuclei.count and not self._has_features(document, choice):
                    self.wants_typing.emit(document)
            except PlutoError as error:
                self.said.emit(str(error))
        self._list_heads()

    def set_teaching(self, is_wanted: bool) -> None:
        taught, document = self.teaching.document, self._slides.current
        if taught and not is_wanted:
            self.teaching.end()
            self.teaching_changed.emit(False)
            self.retyped.emit(taught)
        elif is_wanted and document and not taught:
            try:
                self.teaching.begin(document, choice := self._choice(document))
                self.teaching_changed.emit(True)
                if not self._has_features(document, choice):
                    self.wants_typing.emit(document)
            except PlutoError as error:
                self.said.emit(str(error))
        self._describe()

    def shut_down(self) -> None:
        self._slides.changed.disconnect(self._follow_slide)
        self.teaching.shut_down()

    def showEvent(self, event: QShowEvent) -> None:
        self._list_heads()

    def _choice(self, document: Document) -> TypesChoice:
        if document not in self._choices:
            typing = None
            with suppress(PlutoError):  # Reading the types will say so.
                typing = last_typing(document.nuclei.shown) if document.nuclei.shown else None
            head = next((head for head in list_heads(KIND) if typing and head.stem == typing.head), self._usual)
            self._choices.setdefault(document, TypesChoice(document, head))
        return self._choices[document]

    def _make_usual(self, head: Path) -> None:
        """Other open slides that have no nuclei yet follow it too."""
        self._usual = head
        for document in [each for each in self._choices if each is not self._slides.current and not each.count]:
            del self._choices[document]

    @staticmethod
    def _has_features(document: Document, choice: TypesChoice) -> bool:
        return bool(document.nuclei.shown and StoredFeatures(document.nuclei.shown, choice.untaught).exists())

    def _list_heads(self) -> None:
        self._listed, chosen = self._slides.measurable, self.head_in_use
        self.heads.clear()
        for head in (heads := list(dict.fromkeys([*list_heads(KIND), chosen]))):
            self.heads.addItem(head.stem, head)
        self.heads.setCurrentIndex(heads.index(chosen))
        self._describe()

    def _follow_slide(self) -> None:
        if self._slides.measurable is not self._listed:
            self._counts = {}
            self.set_teaching(False)
            self._list_heads()
        self._describe()

    def _forget(self, document: Document) -> None:
        if document is self.teaching.document:
            self.teaching.end()
            self.teaching_changed.emit(False)
        self._choices.pop(document, None)

    def _switch(self, name: str, is_shown: bool) -> None:
        if document := self._slides.current:
            hidden = self._choice(document).hidden
            (hidden.discard if is_shown else hidden.add)(name)
            self.restyled.emit()

    def _offer_saved(self, head: Path) -> None:
        """This slide keeps its clicks, which give the same types, so that teaching can go on."""
        self._make_usual(head)
        self._list_heads()
        self.said.emit(f"Saved the head '{head.stem}'. Slides that have no types yet will use it.")

    def _describe(self) -> None:
        document = self._slides.measurable
        typing = self._choice(document).shown if document and self._counts else None
        self.teach_button.setChecked(self.is_teaching)
        self.teach_button.setText("Done" if self.is_teaching else "Teach")
        reason = self._slides.blocker or ("" if document and document.nuclei.count else "Score some nuclei first.")
        hint = "Your clicks are kept." if self.is_teaching else "Correct the types or add your own, by clicking cells."
        set_blocker(self.teach_button, "" if self.is_teaching else reason, hint)
        set_blocker(self.heads, self.is_teaching * "Press Done first.", "The head that gives each nucleus its type.")
        if document:
            self.legend.show_types(self._counts, self.colours(document), self.hidden(document))
        self.legend.setVisible(bool(document and self._counts) and not self.is_teaching)
        if typing and self.teaching.is_ihc and typing.is_from_h_and_e:
            self.note.setText(LEARNED_ON_H_AND_E)
        else:
            self.note.setText(f"With what you taught on {typing.clicks:,} nuclei." if typing and typing.clicks else "")
        self.note.setVisible(bool(self.note.text()) and not self.is_teaching)
