"""The Classify tab: choosing a head and where to apply it, and following the job."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import shapely
from qtpy.QtCore import Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QFileDialog, QPushButton

from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import CLASSIFIER
from napari_pluto.log import explain
from napari_pluto.models.cards import SUFFIX
from napari_pluto.models.heads.classifier import ClassifierCard, read_classifier_card
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.app.job import REGIONS, VIEW, WHOLE_SLIDE
from napari_pluto.plugin.app.project_head import ProjectHeadButton
from napari_pluto.plugin.tabs.classify.outcome import (
    ClassifiedSlide,
    choose_classifier,
    early_warnings,
    last_analysis,
    limits_of,
    load_outcome,
    purpose_of,
)
from napari_pluto.plugin.tabs.classify.results import ClassifyResults
from napari_pluto.plugin.widgets import (
    WAIT,
    WARNING_COLOUR,
    Note,
    PlainLabel,
    ProgressBar,
    column_layout,
    narrow_combo,
    row,
    set_blocker,
)
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.head_picker import HeadPicker
from napari_pluto.plugin.widgets.tab import Tab

_NO_HEAD = "There is no head. Open one, or teach one under 'Explore and teach'."


class ClassifySection(Tab):
    ended = Signal(bool)
    """Gives whether the job finished."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._document: Document | None = None
        self._outcomes: dict[Document, ClassifiedSlide] = {}
        self._latest: dict[Document, Classify] = {}
        """What was last run here on each slide. The project does not remember a run on a view or on drawn regions."""
        self._early_choice: Path | None = None
        """A head that was chosen while no slide was open. It goes to the next slide alone."""
        self._card: ClassifierCard | None = None
        self._refusal, self._early_warnings = "", list[str]()
        self.heads, self.project_button = HeadPicker("tiles", "mil"), ProjectHeadButton(controller, CLASSIFIER)
        self.open_button, self.limits_button = QPushButton("Open head…"), QPushButton("Limits")
        self.about, self.warning = PlainLabel(), Note()
        self.scope, self.classify_button = narrow_combo(), QPushButton("Classify")
        self.progress, self.export_progress = ProgressBar(), ProgressBar()
        self.results = ClassifyResults(controller, self.export_progress)
        self.loading = Background(self)
        self._lay_out()

        self.heads.chosen.connect(self._choose)
        self.open_button.clicked.connect(self._ask_for_head)
        self.scope.textActivated.connect(self._offer_drawing)
        self.classify_button.clicked.connect(self._start)
        self.limits_button.toggled.connect(self._refresh)
        self.loading.finished.connect(self._take_outcome)
        self.loading.ended.connect(self._refresh)
        self.listen(controller.busy_changed, self._refresh)
        self.listen(controller.changed, self._refresh)
        self.listen(controller.switched, self._follow)
        self.listen(controller.closing, self._forget)
        self._follow()

    @property
    def is_running(self) -> bool:
        return self._controller.job_shown_in(self.progress) is not None

    @property
    def outcome(self) -> ClassifiedSlide | None:
        """The current slide's classification."""
        return self._outcomes.get(self._document) if self._document else None

    def showEvent(self, event: QShowEvent) -> None:
        if not event.spontaneous():
            self._show()
            self.results.bring_forward()

    def release(self) -> None:
        self._document = None

    def _lay_out(self) -> None:
        self.scope.addItems([VIEW, REGIONS, WHOLE_SLIDE])
        self.scope.setToolTip("Where to classify. Only tissue is read.")
        self.classify_button.setStyleSheet("font-weight: bold;")
        self.limits_button.setCheckable(True)
        self.limits_button.setToolTip("What this head should not be trusted with.")
        self.warning.setStyleSheet(f"background: {WARNING_COLOUR}; color: black; padding: 2px; border-radius: 2px;")
        head = row(self.heads, self.open_button, stretch=self.heads)
        about, start = row(self.about, self.limits_button, stretch=self.about), row(self.scope, self.classify_button)
        bars = self.progress, self.export_progress
        column_layout(self, head, self.project_button, about, start, *bars, self.warning, self.results)

    def _follow(self) -> None:
        if (document := self._controller.current) is not self._document:
            self.results.clear()
            self._document = document
        if document and self._early_choice:
            self._choose(self._early_choice)
        else:
            self._show()

    def _forget(self, document: Document) -> None:
        self._outcomes.pop(document, None)
        self._latest.pop(document, None)
        if document is self._document:
            self.results.clear()
            self._document = None
            self.loading.drop()

    def _ask_for_head(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open head", str(Path.home()), f"Heads (*{SUFFIX})")[0]:
            with self.reporting_errors():
                read_classifier_card(Path(path))  # A file that is no classifier must not join the list.
                self.heads.choose(Path(path))

    def _choose(self, head: Path) -> None:
        try:
            read_classifier_card(head)
            self._early_choice = None if self._document else head
            if self._document:
                self._latest.pop(self._document, None)
                choose_classifier(self._document.store, head)
        except (PlutoError, OSError) as error:
            self.say(explain(error))
            if self._document and head.is_file() and isinstance(error, OSError):  # The project is read-only.
                self._latest[self._document] = Classify(head=head)
        self._show()

    def _show(self) -> None:
        """Nothing is looked up or drawn over the slide until the user comes to this tab."""
        self.loading.drop()
        document, analysis = self._document, self._show_head()
        if document and self.outcome and self.outcome.analysis != analysis:
            del self._outcomes[document]
        if document and self.outcome:
            if self.isVisible() or self.results.shows_map_on(document):
                self.results.show_outcome(document, self.outcome)
        else:
            self.results.clear(document)
            if document and document.store.mpp and analysis.head and (self.isVisible() or document in self._latest):
                self.loading.start(partial(load_outcome, analysis, document.store))
        self._refresh()

    def _show_head(self) -> Classify:
        """Show the slide's head and what is known of it. Gives the analysis whose result belongs under it."""
        document, before, analysis = self._document, self._card, Classify(head=self._early_choice)
        self._card, self._refusal, self._early_warnings = None, "", []
        if document:
            with self.reporting_errors():
                analysis = self._latest.get(document) or last_analysis(document.store)
        self.heads.show_head(analysis.head)
        self.heads.refresh()
        try:
            if self.heads.head is None:
                raise PlutoError(_NO_HEAD)
            self._card = read_classifier_card(self.heads.head)
            if document and document.store.mpp:
                self._early_warnings = early_warnings(document.store, self._card)
        except PlutoError as error:
            self._refusal, self._early_warnings = str(error), [str(error)]
        # A MIL head judges a slide, and a part of one only if that is asked for.
        if self._card and self._card != before and self._card.kind == "mil":
            self.scope.setCurrentText(WHOLE_SLIDE)
        return analysis if analysis.head else analysis.model_copy(update={"head": self.heads.head})

    def _take_outcome(self, outcome: ClassifiedSlide | None) -> None:
        if outcome is not None and self._document is not None:
            self._outcomes[self._document] = outcome
            self.results.show_outcome(self._document, outcome)

    def _offer_drawing(self, scope: str) -> None:
        if scope == REGIONS and self._document is not None and self._document.drawn_region().is_empty:
            self._controller.region_wanted.emit()

    def _start(self) -> None:
        self._controller.apply_typed_mpp()
        self._show_head()
        document, head, within = self._document, self.heads.head, None
        if document is None or head is None or self._refusal:
            return self._refresh()
        if self.scope.currentText() == VIEW:
            within = shapely.box(*document.view())
        elif self.scope.currentText() == REGIONS and (within := document.drawn_region()).is_empty:
            self._controller.region_wanted.emit()
            return self.say("No region is drawn. Drag around the tissue, and click Classify again.")
        self.say("")
        with suppress(PlutoError, OSError):  # Stored embeddings can be classified in a project that is read-only.
            choose_classifier(document.store, head)
            head = document.store.head(CLASSIFIER)
        analysis = Classify(head=head) if within is None else Classify(head=head, within=within)
        job = self._controller.submit(analysis, document, self.progress)
        job.finished.connect(partial(self._finish, document, analysis))
        job.ended.connect(self.ended)

    def _finish(self, document: Document, analysis: Classify, summary: dict[str, float]) -> None:
        self._outcomes.pop(document, None)
        self._latest[document] = analysis
        if document is self._document:
            self._show()
        if summary["tiles"]:  # The job's warnings are then shown with the result.
            is_in_sight = document is self._document and self.isVisible()
            self.say("" if is_in_sight else f"{document.store.name} is classified.")

    def _refresh(self) -> None:
        card, outcome = self._card, self.outcome
        warnings = outcome.classification.warnings if outcome else self._early_warnings
        # The head's limits fold away when a result and its warnings need the room.
        is_crowded = outcome is not None and bool(warnings)
        limits = limits_of(card) if card else ""
        self.limits_button.setVisible(bool(limits) and is_crowded)
        if is_crowded and not self.limits_button.isChecked():
            limits = ""
        if outcome and outcome.card is None:
            self.about.setText(f"{outcome.about_head} Classifying again uses the head above.")
        else:
            self.about.setText(f"{purpose_of(card)} {limits}".strip() if card else "")
        self.warning.setText("\n".join(f"\N{WARNING SIGN} {text}" for text in warnings))
        is_chosen = self._document is not None and CLASSIFIER in self._document.store.entry.settings.heads
        self.project_button.offer(self.heads.head if is_chosen and not is_crowded else None)
        running = WAIT if self.is_running else ""
        reason = self._controller.job_blocker(self.progress) or self._refusal
        set_blocker(self.classify_button, reason, "Embed what is not embedded yet, and apply the head.")
        set_blocker(self.heads, running, "This slide's classifier.")
        set_blocker(self.open_button, running, "Use a tile head or a MIL head from a file.")
