"""What the tabs share: the open slides, the project of each, and the one model process."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image
from napari.utils import resize_dask_cache
from qtpy.QtCore import QObject, Signal

from napari_pluto.analysis.contract import Analysis
from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.plugin.app.document import Document, fit_view
from napari_pluto.plugin.app.job import RESUME_HINT, AnalysisJob, ModelJob
from napari_pluto.plugin.app.model_process import ModelProcess
from napari_pluto.plugin.app.opening import SlideOpener
from napari_pluto.plugin.compat.window import canvas_widget
from napari_pluto.plugin.io.reader import SLIDE_KEY, placement
from napari_pluto.plugin.widgets import WAIT, ProgressBar
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.project.columns import typed_mpp
from napari_pluto.project.project import Out, Project
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.messages import ChosenCases, Reply

NO_SLIDE = "Open a slide first."
NO_MPP = "Type the slide's microns per pixel first."
BUSY = "The model is busy in another tab. Wait for that job, or cancel it."


class Controller(Part, QObject):
    changed = Signal()
    """Another slide is current, or its resolution or results changed."""
    switched = Signal()
    """The current slide was opened, chosen, identified, closed or reloaded. `changed` follows."""
    closing = Signal(object)
    """Gives a document that is about to be closed or reloaded. Tabs save and drop their state for it."""
    flushing = Signal()
    """Results are about to be read or replaced, so pending edits must be saved now."""
    region_wanted = Signal()
    """A tab asks for the tool that draws one of the slide's regions."""
    busy_changed = Signal()
    device_changed = Signal(str)

    def __init__(self, viewer: napari.Viewer, out: Out, device: str, parent: QObject) -> None:
        """With no `out`, each slide opens in the project in which it was last worked on."""
        super().__init__(parent)
        self.viewer, self.device = viewer, device
        self.images: list[Image] = []
        """The layer of each open slide, including those that have no document yet."""
        self.current_image: Image | None = None
        self.documents: list[Document] = []
        self.typed_mpp: str | None = None
        """What the user is typing as the current slide's resolution."""
        self.savers: list[Callable[[], bool]] = []
        """Functions that save pending edits before a job starts. Each returns False if it could not."""
        self.opener, self.process = SlideOpener(out, self), ModelProcess(self)
        self._job: ModelJob | None = None
        self.job_number = 0
        """The number that replies to the latest job carry."""
        self._warmed: Analysis[Any] | None = None
        self._notes: dict[Image | None, list[str]] = {}
        """The messages from opening each slide. They are shown again whenever that slide is chosen."""
        self.opener.shown.connect(self._adopt)
        self.opener.identified.connect(self._add_document)
        self.opener.changed.connect(self._announce)
        self.changed.connect(self._share_units)
        self.process.replied.connect(self._on_reply)
        self.process.died.connect(self._on_death)
        self.listen_later(self._sync, viewer.layers.events.inserted, viewer.layers.events.removed).start()

    @property
    def current(self) -> Document | None:
        """The shown slide's document. It is None if there is no slide, or its pixels are still being hashed."""
        return self._document_of(self.current_image)

    def require_current(self) -> Document:
        """The shown slide's document, for a control that is disabled while there is none."""
        assert self.current is not None
        return self.current

    @property
    def measurable(self) -> Document | None:
        """The current slide, once it has a resolution."""
        return self.current if self.current and self.current.slide.mpp else None

    @property
    def project(self) -> Project:
        """The current slide's project, or else the one that is open."""
        return self.current.store.project if self.current else Project(self.opener.out)

    @property
    def blocker(self) -> str:
        """Why the slide cannot be worked on, or "". An mpp that is being typed counts, as a job applies it."""
        if self.current_image is None:
            return NO_SLIDE
        if self.current is None:
            return self.opener.why_waiting(self.current_image)
        return "" if self.measurable or self.typed_mpp is not None else NO_MPP

    @property
    def job(self) -> ModelJob | None:
        """The job that the model process is running."""
        return self._job if self._job and self._job.is_running else None

    def job_shown_in(self, bar: ProgressBar) -> ModelJob | None:
        """The running job, if this bar shows its progress."""
        return self.job if self.job and self.job.bar is bar else None

    def job_blocker(self, bar: ProgressBar) -> str:
        """Why the tab that has this bar cannot start a job. It is empty if the tab can."""
        return self.blocker or (WAIT if self.job_shown_in(bar) else BUSY if self.job else "")

    def open(self, path: Path, mpp: float | None = None) -> Document | None:
        """Open a slide, or say why not. One that needs an overview or a long hash gets its document later."""
        self.say("")
        self.opener.open(path, mpp, self.images)
        return self.current if self.current and self.current.slide.path.resolve() == path.resolve() else None

    def choose(self, image: Image | None) -> None:
        """Slides share one canvas, so only the chosen one is shown."""
        self._show_only(image)
        self._announce()
        self._say_notes()

    def type_mpp(self, text: str) -> None:
        self.typed_mpp = text
        self.changed.emit()

    def apply_typed_mpp(self) -> None:
        """Apply the mpp that is being typed. Buttons call this, since on macOS a click does not move the focus."""
        text, self.typed_mpp = self.typed_mpp, None
        if text is None or (document := self.current) is None:
            return
        with self.reporting_errors():
            mpp = typed_mpp(text)
            if mpp == document.slide.mpp:  # It may have been only an option of this window, or of the last run.
                document.store.choose(mpp=mpp)
            else:
                self._close(document)
                self.say("")
                document.set_mpp(mpp)
        self._announce()

    def import_edits(self, document: Document, source: Project) -> None:
        """Put the slide's edits from another project in place of its own, which are kept in `replaced/`."""
        self.flush()
        self._close(document)
        with self.reporting_errors():
            if copied := document.import_edits(source):
                self.say(f"Brought in from {source.title}: {', '.join(copied)}.")
        self._announce()

    def reload(self, document: Document) -> None:
        """Show the slide as its project has it now, after a run over the cases or a change of their settings."""
        self.flush()
        self._close(document)
        with self.reporting_errors():
            document.reload()
        self._announce()

    def close_slide(self, image: Image) -> None:
        with self.viewer.layers.batched_update():  # napari collects all garbage after each layer, or each batch.
            self.viewer.layers.remove(image)
            self._sync()
        resize_dask_cache().cache.clear()

    def flush(self) -> None:
        """Have every tab save its pending edits."""
        self.flushing.emit()

    def save_edits(self) -> bool:
        """Save unsaved tissue strokes. If that fails, the user has been told why."""
        return all(save() for save in self.savers)

    def submit(self, analysis: Analysis[Any], document: Document, bar: ProgressBar) -> AnalysisJob:
        """Run an analysis in the model process. The job never ends before this returns, even if it is refused."""
        job = AnalysisJob(analysis, document, bar, f" ({document.store.name})" if len(self.images) > 1 else "")
        if self.job or document.slide.mpp:
            self.start(job, document.store)
        else:
            job.refuse(NO_MPP)
        return job

    def start(self, job: ModelJob, target: SlideStore | ChosenCases) -> None:
        if self.job:
            job.refuse(BUSY)
        elif not self.save_edits():
            job.refuse("Your edits of the tissue cannot be saved, so the job was not started.")
        else:
            if self._job is not None:
                self._job.setParent(None)
            self._job = job
            self.job_number = self.process.submit(job.analysis.model_copy(update={"device": self.device}), target)
            job.stopped.connect(partial(self._on_stop, job))
            self.busy_changed.emit()

    def warm_up(self, analysis: Analysis[Any]) -> None:
        """Load an analysis's model before the user's click."""
        self._warmed = analysis
        if self.job is None:
            self.process.submit(analysis.model_copy(update={"device": self.device}))

    def use_device(self, name: str) -> None:
        """A running job ends on the device that it began on."""
        self.device = name
        self.device_changed.emit(name)
        if self._warmed:
            self.warm_up(self._warmed)

    def close(self) -> None:
        """Call this after the tabs have been shut down."""
        self.process.stop()
        self.images, self.current_image, self._job = [], None, None
        while self.documents:
            self.documents.pop().close()

    def _document_of(self, image: Image | None) -> Document | None:
        return next((each for each in self.documents if each.image is image), None)

    def _announce(self) -> None:
        self.switched.emit()
        self.changed.emit()

    def _show_only(self, image: Image | None) -> None:
        self.current_image, self.typed_mpp = image, None
        for each in self.images:
            if document := self._document_of(each):
                document.set_shown(each is image)
            else:
                each.visible = each is image
        if image is not None:
            fit_view(self.viewer, image)
        self._share_units()

    def _share_units(self) -> None:
        """Hidden slides take the shown one's units. With pixels beside microns, napari would warn and use neither."""
        if self.current_image is None:
            return
        units = placement(self.current_image.metadata[SLIDE_KEY])["units"]
        for layer in (*self.images, *(layer for each in self.documents for layer in each.layers)):
            if layer.units[-1] != units[-1]:
                layer.units = units

    def _sync(self) -> None:
        """Follow slides that are opened or closed through napari itself."""
        for image in [each for each in self.images if each not in self.viewer.layers]:
            if document := self._document_of(image):
                self._close(document)
                self.documents.remove(document)
                document.close()
            self.opener.forget(image)
            index = self.images.index(image)
            del self.images[index]
            neighbour = self.images[min(index, len(self.images) - 1)] if self.images else None
            self.choose(neighbour if image is self.current_image else self.current_image)
        for layer in list(self.viewer.layers):
            if SLIDE_KEY in layer.metadata and layer not in self.images:
                self._adopt(layer)

    def _adopt(self, image: Image) -> None:
        if image in self.images:
            return self.choose(image)
        if image not in self.viewer.layers:
            self.viewer.add_layer(image)
        self.images.append(image)
        # The slide is drawn before it is hashed, and before the overlay and the scale bar are set up.
        self._show_only(image)
        canvas_widget(self.viewer).repaint()
        self.viewer.canvas.overlays.scale_bar.visible = True
        self.opener.identify(image)

    def _add_document(self, image: Image, store: SlideStore, notes: list[str]) -> None:
        document = Document(self.viewer, image, store, self)
        document.changed.connect(self.changed)
        self.documents.append(document)
        try:
            document.restore()
            self._notes[image] = [*notes, *document.opening_notes()]
        except (PlutoError, OSError) as error:
            self._notes[image] = [*notes, explain(error)]
        document.set_shown(image is self.current_image)
        self._announce()
        if image is self.current_image:
            self._say_notes()

    def _say_notes(self) -> None:
        """Show the current slide's opening messages, in place of any about another slide."""
        self.say(" ".join(self._notes.get(self.current_image, ())))

    def _close(self, document: Document) -> None:
        if self._job and self._job.document is document:
            self._job.cancel()
            self.job_number = 0  # Tiles that were stored meanwhile have no layer to be shown in.
        self._notes.pop(document.image, None)
        self.closing.emit(document)

    def _on_reply(self, reply: Reply) -> None:
        if (job := self._job) is None or reply.job != self.job_number:
            return
        try:
            if job.document and reply.folder is not None:  # A tile that was stored just before a cancel is still shown.
                job.document.show_stored(reply.folder, reply.tile)
        except PlutoError as error:
            job.fail(explain(error))
        job.follow(reply)

    def _on_stop(self, job: ModelJob) -> None:
        self.process.cancel()
        if job.document:
            with self.reporting_errors():
                job.document.store.refresh()
        self.busy_changed.emit()

    def _on_death(self) -> None:
        if self.job:
            self.job.fail(f"The model's process stopped unexpectedly, perhaps for lack of memory. {RESUME_HINT}")
        else:
            self.say("The model's process stopped unexpectedly. It starts again with the next job.")
