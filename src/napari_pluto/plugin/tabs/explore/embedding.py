"""The top of the Explore page: embedding the slide, choosing among its embeddings, and their HDF5 files."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QFileDialog, QPushButton, QWidget

from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.analysis.embed.importing import ImportHints, import_embeddings
from napari_pluto.analysis.embed.listing import StoredEmbeddings, list_embeddings, with_progress
from napari_pluto.analysis.embed.plan import embedding_warnings
from napari_pluto.errors import PlutoError
from napari_pluto.locations import stem_of
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE, EmbeddingSettings
from napari_pluto.plugin.app.controller import NO_MPP, Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.tabs.explore.settings import SettingsForm
from napari_pluto.plugin.widgets import WAIT, ProgressBar, column_layout, narrow_combo, row, set_blocker
from napari_pluto.plugin.widgets.background import Background, Exporter
from napari_pluto.plugin.widgets.save_dialog import ask_where_to_save
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.embeddings.embeddings import IMPORTED, Embeddings

NOT_EMBEDDED = "Embed the slide first."
_H5_FILES = "CLAM or TRIDENT features (*.h5 *.hdf5)"


class EmbedBox(Part, QWidget):
    changed = Signal()
    """`document` or `embeddings` has changed."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self.document: Document | None = None
        """The current slide, once it has a resolution."""
        self.embeddings: Embeddings | None = None
        self._stored: list[StoredEmbeddings] = []
        self._wanted: dict[Document, EmbeddingSettings] = {}
        """The settings of the embeddings that were last chosen or made for each slide."""
        self._importing_into: Document | None = None
        self._faults: list[str] = []
        self.form, self.chooser, self.progress = SettingsForm(), narrow_combo(), ProgressBar()
        self.embed_button, self.more_button = QPushButton("Embed slide"), QPushButton("More")
        self.import_button, self.export_button = QPushButton("Import HDF5…"), QPushButton("Export HDF5…")
        self.finding, self.importing = Background(self), Background(self, self.progress)
        self.exporting = Exporter(self, self.progress)
        self._lay_out()

        self.embed_button.clicked.connect(self._start)
        self.import_button.clicked.connect(self._ask_what)
        self.export_button.clicked.connect(self._ask_where)
        self.more_button.toggled.connect(self._refresh)
        self.chooser.activated.connect(lambda index: self._use(self._stored[index]))
        self.form.edited.connect(self._use_matching)
        self.importing.finished.connect(self._imported)
        self.importing.cancelled.connect(lambda: self.say("Cancelled."))
        self.importing.ended.connect(self._find_stored)
        self.finding.finished.connect(self._found)
        for work in (self.finding, self.importing, self.exporting):
            work.busy_changed.connect(self._refresh)
        self.listen(controller.busy_changed, self._on_busy)
        self.listen(controller.changed, self._follow)
        self.listen(controller.closing, self._forget)
        self._follow()

    @property
    def is_running(self) -> bool:
        is_embedding = self._controller.job_shown_in(self.progress) is not None
        return is_embedding or self.importing.is_running or self.exporting.is_running

    def use_backbone(self, path: Path) -> None:
        self.form.backbone.setText(path.stem)
        self.more_button.setChecked(True)

    def import_from(self, path: Path) -> None:
        assert self.document is not None
        self._importing_into = self.document
        self.importing.start(partial(import_embeddings, self.document.store, path, ImportHints()), "Importing")

    def export_to(self, path: Path) -> None:
        embeddings = self.embeddings
        assert embeddings is not None
        self.exporting.export(path, lambda path, progress: with_progress(embeddings, progress).export(path))

    def release(self) -> None:
        self.document = None

    def showEvent(self, event: QShowEvent) -> None:
        self._find_stored()

    def _lay_out(self) -> None:
        self.embed_button.setStyleSheet("font-weight: bold;")
        self.more_button.setCheckable(True)
        self.more_button.setToolTip("Patch size, tile size, backbone, import and export.")
        self._files = row(self.import_button, self.export_button)
        first = row(self.form.resolution, self.embed_button, stretch=self.form.resolution)
        second = row(self.chooser, self.more_button, stretch=self.chooser)
        column_layout(self, first, second, self.progress, self.form, self._files)

    def _follow(self) -> None:
        if (document := self._controller.measurable) is not self.document:
            self._switch_to(document)
        self._refresh()

    def _switch_to(self, document: Document | None) -> None:
        self.finding.drop()
        self.document, self.embeddings, self._stored, self._faults = document, None, [], []
        self.chooser.clear()
        self.changed.emit()
        self._find_stored()

    def _forget(self, document: Document) -> None:
        self._wanted.pop(document, None)
        if document is self.document:
            self._switch_to(None)
        if document is self._importing_into:
            self.importing.cancel()

    def _on_busy(self) -> None:
        if self._controller.job is None:
            self._find_stored()  # The Classify tab embeds too.
        self._refresh()

    def _find_stored(self) -> None:
        if self.document is not None:
            self.finding.start(partial(list_embeddings, self.document.store))
        self._refresh()

    def _found(self, found: tuple[list[StoredEmbeddings], list[str]]) -> None:
        assert self.document is not None
        self._stored, faults = found
        if faults and faults != self._faults:
            self.say(faults[0])
        self._faults = faults
        self.chooser.clear()
        self.chooser.addItems(map(_summary, self._stored))
        wanted = self._wanted.get(self.document)
        again = (each for each in self._stored if each.settings == wanted)
        if stored := next(again, None) or next(iter(self._stored), None):
            self._use(stored)
        elif self.embeddings is not None:
            self.embeddings = None
            self.changed.emit()

    def _use(self, stored: StoredEmbeddings) -> None:
        assert self.document is not None
        self.chooser.setCurrentIndex(self._stored.index(stored))
        if self.embeddings is None or not stored.has_tiles_of(self.embeddings):
            self.embeddings, self._wanted[self.document] = stored.embeddings, stored.settings
            if not stored.embeddings.origin.is_imported:
                self.form.show_settings(stored.settings)
            self.changed.emit()
        self._refresh()

    def _use_matching(self) -> None:
        with suppress(PlutoError):  # Embed slide says what is wrong with them.
            settings = self.form.settings()
            if stored := next((each for each in self._stored if each.settings == settings), None):
                self._use(stored)

    def _start(self) -> None:
        self._controller.apply_typed_mpp()
        with self.reporting_errors():
            settings = self.form.settings()
            if document := self.document:
                self.say("")
                job = self._controller.submit(Embed.from_settings(settings), document, self.progress)
                job.finished.connect(lambda summary: self._announce(document, settings, summary["tiles"], job.warnings))

    def _imported(self, result: Embeddings) -> None:
        assert self._importing_into is not None
        settings = EmbeddingSettings(**result.origin.settings)
        self._announce(self._importing_into, settings, len(result), embedding_warnings(result.origin, has_tiles=True))

    def _announce(self, document: Document, settings: EmbeddingSettings, tiles: int, warnings: list[str]) -> None:
        self._wanted[document] = settings
        self.more_button.setChecked(False)
        self.say(" ".join(warnings) or f"{document.store.name} has embeddings for {tiles:,} tiles.")

    def _ask_what(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Import embeddings", str(Path.home()), _H5_FILES)[0]:
            self.import_from(Path(path))

    def _ask_where(self) -> None:
        assert self.document is not None
        suggestion = Path.home() / f"{stem_of(self.document.slide.path)}.h5"
        if path := ask_where_to_save(self, "Export embeddings", suggestion, {_H5_FILES: ".h5"}):
            self.export_to(path)

    def _refresh(self) -> None:
        for widget in (self.form, self._files):
            widget.setVisible(self.more_button.isChecked())
        self.chooser.setPlaceholderText("Looking…" if self.finding.is_running else "Not embedded yet")
        set_blocker(self.chooser, "" if self._stored else NOT_EMBEDDED, "The embeddings to explore.")
        reason = self._controller.blocker or (WAIT if self.is_running else "")
        no_mpp = "" if self.document else NO_MPP
        set_blocker(self.import_button, reason or no_mpp, "Take this slide's features from CLAM or TRIDENT.")
        unembedded = NOT_EMBEDDED if self.embeddings is None else ""
        set_blocker(self.export_button, reason or unembedded, "Save the embeddings in TRIDENT's layout.")
        reason = reason or self._controller.job_blocker(self.progress)
        set_blocker(self.embed_button, reason, "Describe each tile of tissue, once. Every map starts here.")


def _summary(stored: StoredEmbeddings) -> str:
    settings, usual = stored.settings, EmbeddingSettings()
    parts = [f"{len(stored.embeddings):,} tiles{'' if stored.is_whole else ' so far'}"]
    if stored.embeddings.origin.is_imported:
        return f"{parts[0]}, imported {settings.backbone.removeprefix(IMPORTED)}"
    parts[0] += f" at {settings.tile_mpp:g} mpp"
    unusual = {
        f"{settings.tile_size} px": settings.tile_size != usual.tile_size,
        f"patch {settings.patch_size}": settings.patch_size not in (None, usual.patch_size),
        f"stride {settings.stride}": settings.stride != settings.tile_size,
        settings.pooling: settings.pooling != usual.pooling,
        f"{settings.depth} blocks": settings.depth is not None,
        Path(settings.backbone).name: settings.backbone != DEFAULT_BACKBONE,
    }
    return ", ".join(parts + [text for text, differs in unusual.items() if differs])
