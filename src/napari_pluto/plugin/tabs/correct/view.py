"""How a slide looks while it is corrected: its nuclei show their types, and no heatmap covers them."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import QObject

from napari_pluto.analysis.outline.smart import SmartOutline
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.heatmap import hold_heatmaps, release_heatmaps
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.storage.nuclei.cell_types import CellTypeLookup
from napari_pluto.storage.nuclei.columns import ObjectFeatures, Source
from napari_pluto.storage.nuclei.table import MEASUREMENTS_FOLDER, CellTypePredictions

TypesOf = Callable[[Document, Progress], CellTypePredictions | None]


class CorrectingView(Part, QObject):
    def __init__(self, controller: Controller, types_of: TypesOf, parent: QObject) -> None:
        super().__init__(parent)
        self._controller, self._types_of = controller, types_of
        self._is_wanted = self._may_be_typing = False
        self._document: Document | None = None
        self._source: Source | None = None
        self.reading = Background(self)
        self.reading.finished.connect(self._show_types)
        self.listen(controller.changed, self._follow)
        self.listen(controller.busy_changed, self._follow_job)
        self.listen(controller.closing, lambda document: self.release() if document is self._document else None)

    def set_wanted(self, is_wanted: bool) -> None:
        self._is_wanted = is_wanted
        self._follow()

    def release(self) -> None:
        self.reading.drop()
        document, self._document, self._source = self._document, None, None
        if document:
            release_heatmaps(document)
            document.nuclei.show_types(None)

    def _follow(self) -> None:
        if (document := self._controller.current if self._is_wanted else None) is not self._document:
            self.release()
            self._document = document
            if document:
                hold_heatmaps(document)
        if document and document.nuclei.shown is not self._source:
            self._read_types()

    def _follow_job(self) -> None:
        job = self._controller.job
        if self._may_be_typing and job is None:
            self._read_types()
        self._may_be_typing = job is not None and not isinstance(job.analysis, SmartOutline)

    def _read_types(self) -> None:
        self._source = source = self._document.nuclei.shown if self._document else None
        if self._document and source and ObjectFeatures(source, MEASUREMENTS_FOLDER).exists():
            self.reading.start(partial(self._lookup, self._document))

    def _lookup(self, document: Document, progress: Progress) -> CellTypeLookup | None:
        return CellTypeLookup(types) if (types := self._types_of(document, progress)) else None

    def _show_types(self, lookup: CellTypeLookup | None) -> None:
        if self._document:
            self._document.nuclei.show_types(lookup)
