"""The Score button's work in the model process: segmenting, measuring and typing, each only where it is lacking."""

from dataclasses import dataclass
from pathlib import Path

import shapely
from qtpy.QtCore import QObject, Signal

from napari_pluto.errors import PlutoError
from napari_pluto.inference.messages import MeasureRequest, Report, SegmentRequest
from napari_pluto.inference.stored_scoring import area_to_segment
from napari_pluto.plugin.background import Background
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.model_process import STAGES
from napari_pluto.plugin.segment_section import SegmentSection
from napari_pluto.plugin.widgets import Progress
from napari_pluto.results.corrections import NamedRegion
from napari_pluto.results.store import open_store

_STAGES = STAGES | {
    "started": "Step 1 of 3, finding nuclei",
    "measuring": "Step 2 of 3, measuring",
    "typing": "Step 3 of 3, telling types",
}
_CARRY_ON = "What was finished is kept, and scoring again carries on from there."


@dataclass
class _Run:
    document: Document
    types_head: Path | None
    region_wkb: str | None = None
    finds_nuclei: bool = False
    number: int = 0
    """Of the model process's job."""
    is_segmenting: bool = False


class ScoreJob(QObject):
    ended = Signal(object, str)
    """With the slide's document, and what there is to say."""

    def __init__(self, segmenting: SegmentSection, device: str, parent: QObject) -> None:
        super().__init__(parent)
        self._segmenting, self._process, self._device = segmenting, segmenting.process, device
        self._run: _Run | None = None
        self.progress, self._planning = Progress(), Background(self)
        self._planning.finished.connect(self._segment)
        self._planning.failed.connect(self._end)
        self.progress.cancelled.connect(self.cancel)
        self._process.reported.connect(self._on_report)
        self._process.died.connect(self._on_death)

    @property
    def document(self) -> Document | None:
        """The slide that is being scored."""
        return self._run.document if self._run else None

    @property
    def finds_nuclei(self) -> bool:
        """Whether the job began by segmenting, so that any figures are soon out of date."""
        return self._run is not None and self._run.finds_nuclei

    def score(self, document: Document, regions: list[NamedRegion], types_head: Path | None) -> None:
        """With the head and quality of the Segment tab."""
        document.choose("nuclei")  # That tab's choices follow the results of the chosen kind.
        slide, self._run = document.slide, _Run(document, types_head, finds_nuclei=True)
        self.progress.begin("Loading the model")
        self._planning.start(lambda _: area_to_segment(slide, regions))

    def tell_types(self, document: Document, region: shapely.Geometry | None, types_head: Path | None) -> None:
        """Of the nuclei that are there already."""
        self._run = _Run(document, types_head, region.wkb_hex if region else None)
        self.progress.begin("Loading the model")
        self._measure(self._run)

    def cancel(self) -> None:
        if run := self._run:
            self._planning.shut_down()
            if run.number == self._process.latest_job:
                self._process.cancel()
            self._end(f"Cancelled. {_CARRY_ON}")

    def shut_down(self) -> None:
        self._planning.shut_down()
        self._run = None

    def _segment(self, region: shapely.Geometry | None) -> None:
        run = self._run
        assert run is not None
        if reason := self._process.blocker:
            return self._end(reason)
        document, tab = run.document, self._segmenting
        run.region_wkb, run.is_segmenting = region.wkb_hex if region else None, True
        request = SegmentRequest(
            slide=document.slide.path,
            mpp=document.slide.require_mpp(),
            root=document.root,
            region_wkb=run.region_wkb,
            start=document.view().centre,
        )
        run.number = self._process.submit(tab.heads.currentData(), self._device, request, tab.quality.currentData())

    def _measure(self, run: _Run) -> None:
        document = run.document
        request = MeasureRequest(
            slide=document.slide.path,
            mpp=document.slide.require_mpp(),
            root=document.root,
            store=document.store.folder if document.store else None,
            region_wkb=run.region_wkb,
            types_head=run.types_head,
        )
        run.is_segmenting, run.number = False, self._process.submit_measuring(request, self._device)

    def _on_report(self, report: Report) -> None:
        if (run := self._run) is None or report.job != run.number:
            return
        try:
            if report.kind == "started":
                run.document.show_store(open_store(Path(report.text)))
            elif report.tile:
                run.document.show_tiles([report.tile])
        except PlutoError as error:
            self._process.cancel()
            return self._end(str(error))
        if report.kind == "finished" and run.is_segmenting and not report.text:
            self._measure(run)
        elif report.kind in ("finished", "failed"):
            self._end(report.text)
        elif report.kind in _STAGES:
            self.progress.begin(_STAGES[report.kind])
        self.progress.advance(report.done, report.total)

    def _on_death(self) -> None:
        if self._run and self._run.number:
            self._end(f"The model's process stopped unexpectedly, perhaps for lack of memory. {_CARRY_ON}")

    def _end(self, message: str) -> None:
        document, self._run = self.document, None
        self.progress.hide()
        self.ended.emit(document, message)
