"""Teaching cell types by clicking nuclei."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import napari
from qtpy.QtCore import Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QCheckBox

from napari_pluto.analysis.cell_types.taught_files import save_taught_layer, save_taught_types
from napari_pluto.analysis.cell_types.teach import (
    ENOUGH_CLICKS,
    NucleiInMemory,
    TaughtTypes,
    load_typed_nuclei,
    starting_examples,
    teach_types,
)
from napari_pluto.analysis.teach.examples import TrainingExamples
from napari_pluto.class_names import is_tumour
from napari_pluto.models.cell_types.head import MAX_TYPES
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.tabs.score.types.choice import TypesChoice
from napari_pluto.plugin.teaching.history import ExampleHistory
from napari_pluto.plugin.teaching.panel import TeachingPanel, TeachingTerms
from napari_pluto.plugin.teaching.tool import ExampleTool
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.progress import Progress
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.nuclei.cell_types import StoredFeatures, keep_classifier
from napari_pluto.storage.nuclei.table import CellTypePredictions

_TERMS = TeachingTerms(
    one="type",
    many="types",
    drawings="marks",
    tools={
        "stroke": ("Click", "Click nuclei of the chosen type."),
        "region": ("Lasso", "Drag around nuclei of the chosen type."),
        "erase": ("Erase", "Click a mark to delete it."),
    },
    most_classes=MAX_TYPES,
    fewest_classes=1,
    tab="Score",
)
_TUMOUR_TIP = "Whether the chosen type is tumour. The tumour type's percent positive is the main result."


@dataclass
class _TeachingState:
    """One slide being taught. Its features are in memory for as long as this lasts."""

    document: Document
    choice: TypesChoice
    nuclei: NucleiInMemory | None = None
    stamp: object = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def fit(
        self, source: CorrectedStore, examples: TrainingExamples, progress: Progress
    ) -> tuple[TaughtTypes, CellTypePredictions] | None:
        head = self.choice.untaught
        with self.lock:  # A fit that a later click has replaced may still be running.
            if (stamp := self.stamp_of(source)) != self.stamp:
                self.nuclei, self.stamp = load_typed_nuclei(source, head, progress), stamp
            if (nuclei := self.nuclei) is None:
                return None
            progress.check()
            taught = teach_types(nuclei, head, examples)
            progress.check()
            save_taught_layer(self.document.store.folder, head, examples, taught.classifier)
            keep_classifier(source, taught.classifier)
        return taught, taught.classifier.types(nuclei.keys, taught.classifier.codes(nuclei.features))

    def stamp_of(self, source: CorrectedStore) -> object:
        features = StoredFeatures(source, self.choice.untaught)
        return features.folder, features.last_change(), source.corrections.revision()


class TypesTeaching(TeachingPanel):
    retyped = Signal(object)
    """Gives the document whose nuclei have new types."""

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(ExampleTool(viewer), _TERMS, tumour_box := QCheckBox("Tumour"))
        self.taught: TaughtTypes | None = None
        """The fit that the view shows, or None while that is out of date."""
        self._state: _TeachingState | None = None
        self.is_ihc = False
        self.tumour_box, self.fitting = tumour_box, Background(self)
        self.tumour_box.setToolTip(_TUMOUR_TIP)
        self.tumour_box.clicked.connect(self._mark_as_tumour)
        self.fitting.finished.connect(self._show_fit)
        self.fitting.ended.connect(self.refresh)
        self.hide()

    def begin(self, document: Document, choice: TypesChoice) -> None:
        """Start teaching. Raises a `PlutoError` if the head or the earlier clicks cannot be read."""
        first, history = starting_examples(choice.untaught), ExampleHistory(choice.examples_path, self)
        if not history.examples.classes:
            history.examples = first
        self._state = _TeachingState(document, choice)
        self.edit_examples(document, history)
        self.show()
        self.refit()

    def end(self) -> None:
        self.fitting.drop()
        if (state := self._state) and (history := self.history):
            self._state = self.taught = None
            self.edit_examples(None, None)
            history.close()
            state.choice.examples = state.choice.preview = None
        self.hide()

    def refit_if_stale(self) -> None:
        """Fit again if nuclei were typed or corrected meanwhile."""
        if (state := self._state) and (source := state.document.nuclei.shown):
            is_stale = state.stamp not in (None, state.stamp_of(source))
            if is_stale and not self.fitting.is_running:
                self.refit()
                self.refresh()

    def refit(self) -> None:
        assert self._state is not None
        self.taught, self._state.choice.examples = None, self.examples
        if source := self._state.document.nuclei.shown:
            self.fitting.start(partial(self._state.fit, source, self.examples))

    def head_writer(self, name: str, meant_for: str) -> Callable[[], Path] | None:
        if self._state is None or self._state.choice.head is None or self.taught is None:
            return None
        start, slide = self._state.choice.head, self._state.document.slide.path
        return partial(save_taught_types, name, meant_for, start, slide, self.taught, self.is_ihc)

    def why_not_save(self) -> str:
        if self.taught is None:
            return "Wait a moment for the types."
        if not self.taught.classifier.clicks or len(self.taught.classifier.names) < 2:
            return "Click some nuclei first. A head needs two types."
        return ""

    def advice(self) -> str:
        if self.taught and len(self.examples.drawings) - 1 in self.taught.idle:
            return "The last mark is on no typed nucleus, so it teaches nothing."
        if self.examples.drawings and self.tool.mode:
            return super().advice()
        return f"Choose a type, then click {ENOUGH_CLICKS} or more of its nuclei. Those in a wrong colour teach most."

    def renamed(self, index: int, name: str) -> TrainingExamples:
        examples = super().renamed(index, name)
        is_first_tumour = is_tumour(name) and not any(each.is_tumour for each in examples.classes)
        return examples.with_tumour(index) if is_first_tumour else examples

    def refresh(self) -> None:
        classes = self.examples.classes if self.history else ()
        self.class_notes = {each.name: self.class_notes.get(each.name, "0 marked") for each in classes}
        super().refresh()
        self.tumour_box.setChecked(bool(classes) and classes[self.classes.chosen].is_tumour)

    def release(self) -> None:
        self.end()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if self.history:
            self.draw_next()

    def _show_fit(self, result: tuple[TaughtTypes, CellTypePredictions] | None) -> None:
        if result and self._state:
            self.taught, self._state.choice.preview = result
            self._state.choice.shown = self.taught.classifier
            self.class_notes = {name: f"{count:,} marked" for name, count in self.taught.marked.items()}
            self.retyped.emit(self._state.document)

    def _mark_as_tumour(self, is_marked: bool) -> None:
        self.change(self.examples.with_tumour(self.classes.chosen if is_marked else None))
