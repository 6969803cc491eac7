"""The Segment tab's first section: choosing what to segment, and with which head."""

import html
from contextlib import suppress
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QGroupBox, QPushButton, QWidget

from napari_pluto.analysis.segment.analysis import Segment
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import GLANDS, NUCLEI, OBJECT_KINDS
from napari_pluto.log import explain
from napari_pluto.models.backbone.starting_weights import needs_download
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.runtime.quality import BALANCED, QUALITIES
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.job import REGIONS, VIEW, WHOLE_SLIDE, AnalysisJob, scope_options
from napari_pluto.plugin.app.project_head import ProjectHeadButton
from napari_pluto.plugin.widgets import (
    MAIN_BUTTON,
    WAIT,
    Note,
    ProgressBar,
    column_layout,
    form_layout,
    narrow_combo,
    row,
    set_blocker,
)
from napari_pluto.plugin.widgets.head_picker import HeadPicker, needs_a_slide
from napari_pluto.plugin.widgets.tab import Part


class SegmentSection(Part, QGroupBox):
    ended = Signal(bool)
    """Gives whether the job finished."""
    map_wanted = Signal(str)
    """Map tissue was clicked. It gives the choice of Where."""

    def __init__(self, controller: Controller) -> None:
        super().__init__("Find nuclei, tissue or glands")
        self._controller = controller
        self._is_warm = False
        self.scope, self.quality = narrow_combo(), narrow_combo()
        self.scope.addItems([VIEW, REGIONS, WHOLE_SLIDE])
        for index, quality in enumerate(QUALITIES):
            self.quality.addItem(quality.name.capitalize(), quality.name)
            self.quality.setItemData(index, quality.description, Qt.ItemDataRole.ToolTipRole)
        self.pickers = {kind: HeadPicker(kind) for kind in OBJECT_KINDS}
        self.project_buttons = {kind: ProjectHeadButton(controller, kind) for kind in OBJECT_KINDS}
        self.buttons = {kind: QPushButton(f"Segment {kind}") for kind in OBJECT_KINDS}
        self.segment_button, self.draw_button = self.buttons[NUCLEI.name], QPushButton("Draw a region")
        self.map_button = QPushButton("Map tissue")
        self.terms, self.progress = Note(), ProgressBar()
        self._form = form_layout(choices := QWidget(), ("Where", self.scope), ("Quality", self.quality))
        for kind, picker in self.pickers.items():
            self._form.addRow(f"{kind.capitalize()} head", picker)
            self._form.addRow(self.project_buttons[kind])
            picker.chosen.connect(partial(self._choose_head, kind))
            self.buttons[kind].clicked.connect(lambda _, kind=kind: self._start(kind))
        for button in (self.segment_button, self.map_button):
            button.setStyleSheet(MAIN_BUTTON)
        main, others = row(self.segment_button, self.map_button), row(self.buttons[GLANDS.name], self.draw_button)
        column_layout(self, choices, main, others, self.terms, self.progress)

        self.quality.activated.connect(self._choose_quality)
        self.map_button.clicked.connect(lambda: self.map_wanted.emit(self.scope.currentText()))
        self.draw_button.clicked.connect(self._draw)
        self.listen(controller.switched, self._show_choices)
        self.listen(controller.changed, self._refresh)
        self.listen(controller.busy_changed, self._show_choices)
        self.listen(controller.busy_changed, self._refresh)
        self._show_choices()
        self._refresh()

    @property
    def is_running(self) -> bool:
        return self._controller.job_shown_in(self.progress) is not None

    def heads_in_use(self) -> list[Path]:
        return [picker.head for picker in self.pickers.values() if picker.head]

    def use_head(self, head: Path) -> None:
        """Choose a head for the current slide. It may be new."""
        self.pickers[read_card(head).kind].choose(head)

    def showEvent(self, event: QShowEvent) -> None:
        for picker in self.pickers.values():
            picker.refresh()
        self._show_choices()

    def _choose_head(self, kind: str, head: Path) -> None:
        if document := self._controller.current:
            with self.reporting_errors():
                document.choices.choose_head(kind, head)
                document.show_chosen(kind)
        else:
            self.say(needs_a_slide(head))
        self._show_choices()

    def _choose_quality(self) -> None:
        if document := self._controller.current:
            with self.reporting_errors():
                document.choices.choose_quality(self.quality.currentData())
                kind = document.chosen.kind.name
                if document.chosen.store is None or document.show_chosen(kind):
                    self.say("")
                else:
                    self.say(f"Each quality keeps its own results. Choosing the other again brings its {kind} back.")
        self._show_choices()

    def _show_choices(self) -> None:
        """Show the current slide's quality and heads, so that no choice carries over from another slide."""
        document, quality, heads = self._controller.current, BALANCED.name, {}
        if document:
            with suppress(PlutoError):  # Opening the slide has named the fault.
                quality = document.choices.quality()
                heads = {kind: document.choices.head(kind) for kind in self.pickers}
        self.quality.setCurrentIndex(self.quality.findData(quality))
        for kind, picker in self.pickers.items():
            picker.show_head(heads.get(kind))
            self.project_buttons[kind].offer(heads.get(kind))
            self._form.setRowVisible(picker, picker.count() > 1)
        self._show_terms()

    def _show_terms(self) -> None:
        """Show the gland head's licence, which comes from its data and is narrower than the software's."""
        text = ""
        if head := self.pickers[GLANDS.name].head:
            with suppress(PlutoError):  # Segmenting with a damaged head tells what is wrong.
                card = read_card(head)
                credits = (f"{data.name}: {data.credit}" for data in card.training_data if data.credit != "unstated")
                self.terms.setToolTip(f"<p>{html.escape('; '.join(credits))}</p>")
                text = "" if card.licence == "unstated" else f"Glands head: {card.description} {card.licence}"
        self.terms.setText(text)

    def _refresh(self) -> None:
        controller, job = self._controller, self._controller.job
        set_blocker(self.draw_button, controller.blocker, "Drag around the tissue to segment.")
        reason = controller.job_blocker(self.progress)
        for kind, button in self.buttons.items():
            set_blocker(button, reason, f"Outline the {kind}. You can keep panning meanwhile.")
        set_blocker(self.map_button, reason, "Find the epithelium, the stroma and more. The Map tab shows them.")
        reason = "" if controller.current else controller.blocker
        reason = WAIT if job and job.document is controller.current else reason
        for control in (self.quality, *self.pickers.values()):
            set_blocker(control, reason, "It is chosen for this slide, and saved with it.")
        if controller.current and not self._is_warm:
            self._is_warm = True
            if not needs_download():
                controller.warm_up(Segment(head=self.pickers[NUCLEI.name].head, quality=self.quality.currentData()))

    def _draw(self) -> None:
        self.scope.setCurrentText(REGIONS)
        self._controller.region_wanted.emit()

    def _start(self, kind: str) -> None:
        self._controller.apply_typed_mpp()
        if (document := self._controller.measurable) is None:
            return
        try:
            options = document.choices.options(kind) | scope_options(document, self.scope.currentText())
        except PlutoError as error:
            return self.say(explain(error))
        document.results[kind].ensure_outlines()
        document.results[kind].show_outlines(True)
        self.say("")
        job = self._controller.submit(Segment(**options), document, self.progress)
        job.finished.connect(lambda: self._announce(job))
        job.ended.connect(self.ended)

    def _announce(self, job: AnalysisJob) -> None:
        if not job.warnings:
            is_current = job.document is self._controller.current
            self.say("Done." if is_current else f"{job.document.store.name} is segmented.")
