"""The Classify tab: choosing a head and where to apply it, and following the job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import shapely
from qtpy.QtCore import Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QPushButton, QWidget

from napari_pluto.errors import PlutoError
from napari_pluto.inference.classify_embedded import load_usable_head
from napari_pluto.models.classifier import Classifier
from napari_pluto.plugin.background import Background
from napari_pluto.plugin.classify_heads import Head, HeadPicker, last_head, remember_head
from napari_pluto.plugin.classify_outcome import Outcome, assess, forewarnings, recall
from napari_pluto.plugin.classify_picture import WARNING_COLOUR
from napari_pluto.plugin.classify_results import ClassifyResults
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.embedding_job import EmbeddingJob
from napari_pluto.plugin.model_process import ModelProcess
from napari_pluto.plugin.segment_section import REGIONS, VIEW, WHOLE_SLIDE
from napari_pluto.plugin.slide_section import SlideSection
from napari_pluto.plugin.widgets import WAIT, Progress, column_layout, narrow_combo, plain_label, row, set_blocker
from napari_pluto.results.embeddings import Embeddings


@dataclass
class _Job:
    document: Document
    head: Head
    region: shapely.Geometry | None
    classifier: Classifier | None = None


class ClassifySection(QWidget):
    said = Signal(str)
    ended = Signal(bool)
    """With whether the job was finished."""

    def __init__(self, slides: SlideSection, process: ModelProcess, device: str, save_tissue: Callable[[], bool]):
        super().__init__()
        self._slides, self._process, self._save_tissue = slides, process, save_tissue
        self._document: Document | None = None
        """The current slide, once it has a resolution."""
        self._outcomes: dict[Document, Outcome] = {}
        self._job: _Job | None = None
        self._refusal, self._forewarnings = "", list[str]()
        self.heads, self.about, self.warning = HeadPicker(), plain_label(), plain_label()
        self.scope, self.classify_button, self.limits_button = (
            narrow_combo(),
            QPushButton("Classify"),
            QPushButton("Limits"),
        )
        self.progress, self.export_progress = Progress(), Progress()
        self.results = ClassifyResults(slides, self.export_progress)
        self.embedding = EmbeddingJob(process, device, self.progress, self)
        self._loading, self._applying = Background(self, self.progress), Background(self, self.progress)
        self.recalling = Background(self)
        self._lay_out()

        self.heads.changed.connect(self._take_head)
        self.scope.textActivated.connect(self._offer_drawing)
        self.classify_button.clicked.connect(self._start)
        self.limits_button.toggled.connect(self._describe)
        self._loading.finished.connect(self._embed)
        self.embedding.finished.connect(self._apply)
        self._applying.finished.connect(self._finish)
        for step in (self._loading, self.embedding, self._applying):
            step.failed.connect(self._end)
            step.cancelled.connect(lambda: self._end("Cancelled. Classifying again carries on from where it stopped."))
        self.recalling.finished.connect(self._recalled)
        for emitter in (self.heads.said, self.results.said, self.recalling.failed):
            emitter.connect(self.said)
        self.recalling.ended.connect(self._describe)
        process.busy_changed.connect(self._describe)
        slides.changed.connect(self._follow)
        slides.closing.connect(self._forget)
        self._take_head()

    @property
    def is_running(self) -> bool:
        return self._job is not None

    @property
    def outcome(self) -> Outcome | None:
        """Of the chosen head on the current slide."""
        outcome = self._outcomes.get(self._document) if self._document else None
        return outcome if outcome and outcome.head == self.heads.head else None

    def shut_down(self) -> None:
        self._process.busy_changed.disconnect(self._describe)
        self._slides.changed.disconnect(self._follow)
        self._slides.closing.disconnect(self._forget)
        self._document = None
        for part in (self._loading, self.embedding, self._applying, self.recalling, self.results):
            part.shut_down()

    def showEvent(self, event: QShowEvent) -> None:
        if not event.spontaneous():
            self.heads.refresh()
            self._show()
            self.results.bring_forward()

    def _lay_out(self) -> None:
        self.scope.addItems([VIEW, REGIONS, WHOLE_SLIDE])
        self.scope.setToolTip("Where to classify. Only tissue is read.")
        self.classify_button.setStyleSheet("font-weight: bold;")
        self.limits_button.setCheckable(True)
        self.limits_button.setToolTip("What this head should not be trusted with.")
        self.warning.setStyleSheet(f"background: {WARNING_COLOUR}; color: black; padding: 2px; border-radius: 2px;")
        about, start = row(self.about, self.limits_button, stretch=self.about), row(self.scope, self.classify_button)
        column_layout(self, self.heads, about, start, self.progress, self.export_progress, self.warning, self.results)

    def _follow(self) -> None:
        if (document := self._slides.measurable) is not self._document:
            self.results.clear()
            self._document = document
            if document and (head := last_head(document)):
                self.heads.choose(head)
            self._show()
        self._describe()

    def _forget(self, document: Document) -> None:
        """The slide is closed, or is about to get another resolution."""
        if self._job and self._job.document is document:
            self.progress.cancelled.emit()
        self._outcomes.pop(document, None)
        self.results.forget(document)
        if document is self._document:
            self._document = None
            self._show()

    def _take_head(self) -> None:
        # A MIL head judges a slide, and a part of one only if that is asked for.
        if self.heads.head and self.heads.head.card.kind == "mil":
            self.scope.setCurrentText(WHOLE_SLIDE)
        self._show()

    def _show(self) -> None:
        """Nothing is looked up or drawn over the slide until the user comes to this tab."""
        document, head = self._document, self.heads.head
        self.recalling.shut_down()
        try:
            self._refusal, self._forewarnings = "", forewarnings(document.slide, head.card) if document and head else []
        except PlutoError as error:
            self._refusal, self._forewarnings = str(error), [str(error)]
        if document and self.outcome and (self.isVisible() or self._job or self.results.shows_map_on(document)):
            self.results.show_outcome(document, self.outcome)
        elif self.outcome is None:
            self.results.clear(document)
            if document and head and not self._refusal and self.isVisible():
                self.recalling.start(partial(recall, document.slide, document.root, head))
        self._describe()

    def _recalled(self, outcome: Outcome | None) -> None:
        if outcome is not None and self._document is not None:
            self._outcomes[self._document] = outcome
            self._show()

    def _offer_drawing(self, scope: str) -> None:
        if scope == REGIONS and self._document is not None:
            self._document.start_drawing()

    def _start(self) -> None:
        # On macOS a click does not take the focus, so what is typed may not have been applied yet.
        self._slides.apply_typed_mpp()
        self.heads.refresh()
        document, head, region = self._document, self.heads.head, None
        if document is None or head is None or self._refusal:
            return
        if self.scope.currentText() == VIEW:
            region = shapely.box(*document.view())
        elif self.scope.currentText() == REGIONS and (region := document.drawn_region()).is_empty:
            document.start_drawing()
            self.said.emit("No region is drawn. Drag around the tissue, and click Classify again.")
            return
        if self._save_tissue():  # The model's process reads corrections from disk.
            self.said.emit("")
            self._job = _Job(document, head, region)
            self._loading.start(lambda _: load_usable_head(head.path), "Loading the head")
            self._describe()

    def _embed(self, classifier: Classifier) -> None:
        assert self._job is not None
        self._job.classifier = classifier
        remember_head(self._job.document, self._job.head.path)
        self.embedding.start(self._job.document, classifier.card.embedding, self._job.region)

    def _apply(self, embeddings: Embeddings) -> None:
        job = self._job
        assert job is not None
        assert job.classifier is not None
        work = partial(assess, job.document.slide, job.document.root, job.head, job.classifier, embeddings)
        self._applying.start(work, "Classifying")

    def _finish(self, outcome: Outcome) -> None:
        assert self._job is not None
        self._outcomes[self._job.document] = outcome
        if self._job.document is self._document:
            self.heads.choose(outcome.head.path)
            self._show()
        is_in_sight = self._job.document is self._document and self.isVisible()
        self._end("" if is_in_sight else f"{outcome.slide.path.name} is classified.", is_finished=True)

    def _end(self, message: str, is_finished: bool = False) -> None:
        self._job = None
        self._describe()
        self.said.emit(message)
        self.ended.emit(is_finished)

    def _describe(self) -> None:
        head, outcome = self.heads.head, self.outcome
        limits = head.limits if head else ""
        # A result and its warnings need the room, so the limits, which were in sight until then, fold away.
        is_crowded = outcome is not None and bool(outcome.classification.warnings)
        self.limits_button.setVisible(bool(limits) and is_crowded)
        if is_crowded and not self.limits_button.isChecked():
            limits = ""
        self.about.setText(f"{head.purpose} {limits}".strip() if head else self.heads.fault)
        warnings = outcome.classification.warnings if outcome else self._forewarnings
        self.warning.setText("\n".join(f"\N{WARNING SIGN} {text}" for text in warnings))
        self.warning.setVisible(bool(warnings))
        running = WAIT if self.is_running else ""
        reason = self._slides.blocker or running or self._process.blocker or self.heads.fault or self._refusal
        set_blocker(self.classify_button, reason, "Embed what is not embedded yet, and apply the head.")
        set_blocker(self.heads, running)
