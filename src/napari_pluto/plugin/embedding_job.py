"""Getting a slide's embeddings for the panel: from the store, or else from the model's process."""

import shapely
from qtpy.QtCore import QObject, Signal

from napari_pluto.inference.embed_import import require_imported
from napari_pluto.inference.embed_plan import plan_embedding
from napari_pluto.inference.embed_stored import stored_embeddings
from napari_pluto.inference.messages import EmbedRequest, Report
from napari_pluto.models.embedding_settings import EmbeddingSettings
from napari_pluto.plugin.background import Background, OnProgress
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.model_process import STAGES, ModelProcess
from napari_pluto.plugin.slide_section import NO_MPP
from napari_pluto.plugin.widgets import Progress
from napari_pluto.results.embeddings import IMPORTED, Embeddings
from napari_pluto.slide.slide import Slide

_STAGES = STAGES | {"tile": "Embedding"}


class EmbeddingJob(QObject):
    """Embeds a slide's tissue, or that within a region. One of its signals ends each job, with `is_running` false."""

    finished = Signal(object)
    """With the `Embeddings`, which have at least one tile."""
    failed = Signal(str)
    cancelled = Signal()

    def __init__(self, process: ModelProcess, device: str, progress: Progress, parent: QObject) -> None:
        super().__init__(parent)
        self._process, self._device, self._progress = process, device, progress
        self._request: EmbedRequest | None = None
        self._slide: Slide | None = None
        self._number: int | None = None
        """Of the job that the model's process is running for us."""
        self._has_run = False
        self._lookup = Background(self)
        self._lookup.finished.connect(self._on_lookup)
        self._lookup.failed.connect(self._fail)
        process.reported.connect(self._on_report)
        process.died.connect(self._on_death)
        progress.cancelled.connect(self.cancel)

    @property
    def is_running(self) -> bool:
        return self._request is not None

    def start(self, document: Document, settings: EmbeddingSettings, region: shapely.Geometry | None = None) -> None:
        """Any job of its own that is still running is dropped without a signal."""
        self.shut_down()
        if (mpp := document.slide.mpp) is None:
            self.failed.emit(NO_MPP)
            return
        self._request = EmbedRequest(slide=document.slide.path, mpp=mpp, root=document.root, settings=settings)
        self._request.region_wkb = None if region is None else region.wkb_hex
        self._slide, self._has_run = document.slide, False
        self._progress.begin("Looking for stored embeddings")
        self._look_up(self._request)

    def cancel(self) -> None:
        """What was finished is kept."""
        if self.is_running:
            self.shut_down()
            self.cancelled.emit()

    def shut_down(self) -> None:
        """Drop the job without a signal."""
        if self.is_running:
            number, self._request, self._number = self._number, None, None
            self._lookup.shut_down()
            self._progress.hide()
            if number == self._process.latest_job:
                self._process.cancel()

    def _look_up(self, request: EmbedRequest) -> None:
        slide = self._slide
        assert slide is not None

        def look(on_progress: OnProgress) -> Embeddings | None:
            region = shapely.from_wkb(request.region_wkb)
            if request.settings.backbone.startswith(IMPORTED):
                return require_imported(slide, request.settings.backbone, request.root, region)
            if region is not None:
                job = plan_embedding(slide, request.settings, request.root, on_tissue_progress=on_progress)
                return job.within(region).result()
            return stored_embeddings(slide, request.settings, request.root)

        self._lookup.start(look)

    def _on_lookup(self, found: Embeddings | None) -> None:
        assert self._request is not None
        if found is not None and len(found):
            self.shut_down()
            self.finished.emit(found)
        elif found is not None:
            where = " there" if self._request.region_wkb else ""
            self._fail(f"No tissue was found{where}. Paint some in, and try again.")
        elif self._has_run:
            self._fail("The tissue changed meanwhile. Try again, which embeds only what is new.")
        elif self._process.is_busy:
            self._fail(self._process.blocker)
        else:
            self._progress.begin(_STAGES["loading"])
            self._number = self._process.submit_embedding(self._request, self._device)

    def _on_report(self, report: Report) -> None:
        if self._request is None or self._number is None or report.job < self._number:
            return
        if self._process.latest_job != self._number:  # Another job has taken the process.
            self._number = None
            self.cancel()
        elif report.kind == "finished":
            self._number, self._has_run = None, True
            self._look_up(self._request)
        elif report.kind == "failed":
            self._number = None
            self._fail(report.text)
        else:
            self._progress.begin(_STAGES[report.kind])
            self._progress.advance(report.done, report.total)

    def _on_death(self) -> None:
        if self._number is not None:
            self._fail(
                "The model's process stopped unexpectedly, perhaps for lack of memory. What was finished is kept. "
                "Try again to carry on."
            )

    def _fail(self, text: str) -> None:
        self.shut_down()
        self.failed.emit(text)
