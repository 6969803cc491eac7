"""The panel's second section: choosing what to segment, and following the job."""

import html
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import shapely
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QFormLayout, QGroupBox, QPushButton, QVBoxLayout

from napari_pluto.errors import PlutoError
from napari_pluto.inference.messages import Report, SegmentRequest
from napari_pluto.models.backbone_file import needs_download
from napari_pluto.models.cards import former_heads, list_heads, read_card
from napari_pluto.models.quality import BALANCED, QUALITIES
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.model_process import STAGES, ModelProcess
from napari_pluto.plugin.slide_section import SlideSection
from napari_pluto.plugin.widgets import WAIT, Progress, narrow_combo, plain_label, row, set_blocker
from napari_pluto.results.store import Store, open_store, stores_of

VIEW, REGIONS, WHOLE_SLIDE = "Current view", "Drawn regions", "Whole slide"


@dataclass
class _Job:
    number: int
    document: Document
    kind: str
    is_running: bool = True


class SegmentSection(QGroupBox):
    said = Signal(str)
    ended = Signal(bool)
    """With whether the job was finished."""

    def __init__(self, slides: SlideSection, device: str, save_tissue: Callable[[], bool] = lambda: True) -> None:
        super().__init__("Find nuclei or glands")
        self._slides, self._device, self._save_tissue = slides, device, save_tissue
        self._job: _Job | None = None
        self._is_warm = False
        self._shown_store: Store | None = None
        self._shown_stores: dict[str, Store | None] = {}
        self._chosen_kinds: set[str] = set()
        """Those whose head the user has chosen. The others' follows the results that are shown."""
        self.process = ModelProcess(self)
        self.scope, self.quality = narrow_combo(), narrow_combo()
        self.heads, self.gland_heads = narrow_combo(), narrow_combo()
        self._heads = {"nuclei": self.heads, "glands": self.gland_heads}
        self.scope.addItems([VIEW, REGIONS, WHOLE_SLIDE])
        for index, quality in enumerate(QUALITIES):
            self.quality.addItem(quality.name.capitalize(), quality.name)
            self.quality.setItemData(index, quality.description, Qt.ItemDataRole.ToolTipRole)
        self.quality.setCurrentIndex(QUALITIES.index(BALANCED))
        self.draw_button = QPushButton("Draw a region")
        self.segment_button, self.glands_button = QPushButton("Segment nuclei"), QPushButton("Segment glands")
        self._buttons = {"nuclei": self.segment_button, "glands": self.glands_button}
        self.terms, self.progress = plain_label(), Progress()
        self._form = QFormLayout()
        self._form.addRow("Where", self.scope)
        self._form.addRow("Quality", self.quality)
        self._form.addRow("Nuclei head", self.heads)
        self._form.addRow("Glands head", self.gland_heads)
        layout = QVBoxLayout(self)
        layout.addLayout(self._form)
        for widget in (self.draw_button, row(*self._buttons.values()), self.terms, self.progress):
            layout.addWidget(widget)
        self._list_heads()

        self.quality.activated.connect(self._show_quality)
        for kind, combo in self._heads.items():
            combo.activated.connect(lambda _, kind=kind: self._chosen_kinds.add(kind))
        self.draw_button.clicked.connect(self._draw)
        self.segment_button.clicked.connect(self._start_nuclei)
        self.glands_button.clicked.connect(self._start_glands)
        self.gland_heads.currentIndexChanged.connect(self._show_terms)
        for button in self._buttons.values():
            button.setStyleSheet("font-weight: bold; padding: 8px 2px;")
        self.progress.cancelled.connect(self._cancel)
        self.process.reported.connect(self._on_report)
        self.process.died.connect(self._on_death)
        self.process.busy_changed.connect(self._refresh)
        slides.changed.connect(self._refresh)
        slides.closing.connect(self._forget)
        self._refresh()

    @property
    def is_running(self) -> bool:
        return self._job is not None and self._job.is_running

    def heads_in_use(self) -> list[Path]:
        """The chosen head of each kind."""
        return [combo.currentData() for combo in self._heads.values() if combo.count()]

    def use_head(self, path: Path) -> None:
        """Choose a head for its kind of object. It may be new."""
        kind = read_card(path).kind
        self._list_heads()
        combo = self._heads[kind]
        if path not in (listed := [combo.itemData(index) for index in range(combo.count())]):
            combo.addItem(path.stem, path)
            listed.append(path)
        combo.setCurrentIndex(listed.index(path))
        self._chosen_kinds.add(kind)
        self._show_choices()
        self._refresh()

    def _list_heads(self) -> None:
        for kind, combo in self._heads.items():
            listed = {combo.itemData(index) for index in range(combo.count())}
            for head in list_heads(kind):
                if head not in listed:
                    combo.addItem(head.stem, head)
        self._show_choices()
        self._show_terms()

    def _offer_former_heads(self, document: Document) -> None:
        """Only where they have results, which a click then brings back or finishes."""
        with suppress(PlutoError):  # A damaged store is named when it is shown.
            for store in stores_of(document.root, document.slide.fingerprint):
                combo, head = self._heads[store.manifest.kind], former_heads().get(store.manifest.head_sha256)
                if head and combo.findText(head.stem) < 0:
                    combo.addItem(head.stem, head)
        self._show_choices()

    def _follow_heads(self) -> None:
        for kind in self._heads.keys() - self._chosen_kinds:
            combo = self._heads[kind]
            if combo.currentData() in former_heads().values():  # It is not for slides that it has not begun.
                combo.setCurrentIndex(0)
            if store := self._shown_stores[kind]:
                former = former_heads().get(store.manifest.head_sha256)
                combo.setCurrentText(former.stem if former else store.manifest.head_name)

    def _show_choices(self) -> None:
        for combo in self._heads.values():
            for widget in (combo, self._form.labelForField(combo)):
                widget.setVisible(combo.count() > 1)

    def _show_terms(self) -> None:
        """A gland head's licence is mostly its data's, and narrower than the software's."""
        text = ""
        if head := self.gland_heads.currentData():
            with suppress(PlutoError):  # Segmenting with a damaged head tells what is wrong.
                card = read_card(head)
                credits = (f"{data.name}: {data.credit}" for data in card.training_data if data.credit != "unstated")
                self.terms.setToolTip(f"<p>{html.escape('; '.join(credits))}</p>")
                text = "" if card.licence == "unstated" else f"Glands head: {card.description} {card.licence}"
        self.terms.setText(text)
        self.terms.setVisible(bool(text))

    def _refresh(self) -> None:
        document, reason = self._slides.current, self._slides.blocker
        set_blocker(self.draw_button, reason, "Drag around the tissue to segment.")
        reason = reason or (WAIT if self.is_running else self.process.blocker)
        for kind, button in self._buttons.items():
            lacking = "" if self._heads[kind].count() else f"There is no head for {kind}. Train one."
            set_blocker(button, reason or lacking, f"Outline the {kind}. You can keep panning meanwhile.")
        if document and (store := document.chosen.store) and store != self._shown_store:
            # A click then adds to the results that are shown, and does not put them away.
            self._shown_store = store
            self.quality.setCurrentIndex(self.quality.findData(_quality_of(store)))
        if document and (shown := {kind: each.store for kind, each in document.results.items()}) != self._shown_stores:
            self._shown_stores = shown
            self._offer_former_heads(document)
            self._follow_heads()
        if document and not self._is_warm:
            self._is_warm = True
            if not needs_download() and not self.process.is_busy:
                self.process.warm_up(self.heads.currentData(), self._device, self.quality.currentData())

    def _show_quality(self) -> None:
        if (document := self._slides.current) is None or document.chosen.store is None or self.is_running:
            return
        wanted, shown = self.quality.currentData(), document.chosen.store.manifest
        try:
            for store in stores_of(document.root, document.slide.fingerprint):
                made = store.manifest
                if (_quality_of(store), made.mpp, made.head_sha256) == (wanted, shown.mpp, shown.head_sha256):
                    document.show_store(store)
                    self.said.emit("")
                    return
            self.said.emit(
                f"Each quality keeps its own results. Choosing the other again brings its {shown.kind} back."
            )
        except PlutoError as error:
            self.said.emit(str(error))

    def _submit(self, kind: str, request: SegmentRequest) -> int:
        return self.process.submit(self._heads[kind].currentData(), self._device, request, self.quality.currentData())

    def _draw(self) -> None:
        self._slides.apply_typed_mpp()
        if document := self._slides.current:
            self.scope.setCurrentText(REGIONS)
            document.start_drawing()

    def _start_nuclei(self) -> None:
        self._start("nuclei")

    def _start_glands(self) -> None:
        self._start("glands")

    def _start(self, kind: str) -> None:
        # On macOS a click does not take the focus, so what is typed may not have been applied yet.
        self._slides.apply_typed_mpp()
        document = self._slides.current
        if document is None or document.slide.mpp is None:
            return
        view = document.view()
        request = SegmentRequest(
            slide=document.slide.path, mpp=document.slide.mpp, root=document.root, start=view.centre
        )
        if self.scope.currentText() == VIEW:
            request.view_wkb = shapely.box(*view).wkb_hex
        elif self.scope.currentText() == REGIONS:
            if (region := document.drawn_region()).is_empty:
                self.said.emit("No region is drawn. Click 'Draw a region', and drag around the tissue.")
                return
            request.region_wkb = region.wkb_hex
        elif not self._save_tissue():  # The model's process reads corrections from disk.
            return
        document.results[kind].ensure_outlines()
        document.results[kind].show_outlines(True)
        self.said.emit("")
        self.progress.begin("Loading the model")
        self._job = _Job(self._submit(kind, request), document, kind)
        self._refresh()

    def _on_report(self, report: Report) -> None:
        job = self._job
        if job is None or report.job != job.number:
            return
        try:
            self._show_results(job, report)
        except PlutoError as error:
            self.process.cancel()
            self._end(str(error))
        if not job.is_running:
            return
        if report.kind in STAGES:
            name = f" ({job.document.slide.path.name})" if len(self._slides.documents) > 1 else ""
            self.progress.begin(STAGES[report.kind] + name)
        elif report.kind == "failed":
            self._end(report.text)
        elif report.kind == "finished":
            done = "Done." if job.document is self._slides.current else f"{job.document.slide.path.name} is segmented."
            self._end(report.text or done, is_finished=True)
        self.progress.advance(report.done, report.total)

    def _show_results(self, job: _Job, report: Report) -> None:
        """This goes on after a cancel, for a tile that was stored just before it."""
        if report.kind == "started":
            job.document.show_store(open_store(Path(report.text)))
        elif report.tile:
            job.document.show_tiles([report.tile], job.kind)

    def _cancel(self) -> None:
        self.process.cancel()
        self._end("Cancelled. What was finished is kept, and segmenting again carries on from there.")

    def _forget(self, document: Document) -> None:
        if self._job and self._job.document is document:
            if self.is_running:
                self._cancel()
            self._job = None

    def _on_death(self) -> None:
        if self._job and self.is_running:
            self._end(
                "The model's process stopped unexpectedly, perhaps for lack of memory. What was finished is "
                f"kept. Click 'Segment {self._job.kind}' to carry on."
            )
        else:
            self.said.emit("The model's process stopped unexpectedly. It starts again with the next job.")

    def _end(self, message: str, is_finished: bool = False) -> None:
        if self._job:
            self._job.is_running = False
        self.progress.hide()
        self._refresh()
        self.said.emit(message)
        self.ended.emit(is_finished)


def _quality_of(store: Store) -> str:
    return store.manifest.quality or BALANCED.name
