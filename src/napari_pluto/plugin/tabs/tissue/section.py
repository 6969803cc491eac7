"""The panel's section for seeing and correcting the tissue that whole-slide jobs visit."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QCheckBox, QPushButton, QWidget

from napari_pluto.analysis.tissue.finding import detected_tissue, find_tissue, saved_correction
from napari_pluto.plugin.app.controller import NO_MPP, Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.tabs.tissue.layer import TissueLayer
from napari_pluto.plugin.widgets import ProgressBar, column_layout, row, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.class_list import area_text
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import FINDING_TISSUE, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.tissue import Tissue


class TissueSection(Part, QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._layers: dict[Document, TissueLayer] = {}
        self._document: Document | None = None
        """The current slide, once it has a resolution."""
        self.show_box, self.progress = QCheckBox(), ProgressBar()
        self.add_button, self.erase_button, self.reset_button = map(QPushButton, ("Add", "Erase", "Reset"))
        self._tools = {"paint": self.add_button, "erase": self.erase_button}
        self.finding = Background(self, self.progress)
        self._then: Callable[[Tissue], None] = self._add_layer
        self._buttons = row(self.add_button, self.erase_button, self.reset_button)
        column_layout(self, self.show_box, self._buttons, self.progress)

        self.show_box.clicked.connect(self._show)
        for mode, button in self._tools.items():
            button.setCheckable(True)
            button.clicked.connect(partial(self._take_tool, mode))
        self.reset_button.clicked.connect(self._reset)
        self.finding.finished.connect(self._found)
        self.finding.busy_changed.connect(self._refresh)
        self.listen(controller.changed, self._follow)
        self.listen(controller.closing, self._close)
        layers = controller.viewer.layers
        self.listen_later(self._follow, layers.events.removed, layers.selection.events.active)
        self._follow()

    @property
    def current(self) -> TissueLayer | None:
        return self._layers.get(self._document) if self._document else None

    def flush(self) -> bool:
        """Wait until every correction is on disk. False, after saying why, if one could not be written."""
        written = [shown.flush() for shown in self._layers.values()]
        return all(written)

    def release(self) -> None:
        for document in list(self._layers):
            self._close(document)

    def _follow(self) -> None:
        for each in [each for each, shown in self._layers.items() if shown.layer not in self._controller.viewer.layers]:
            if each is self._document:
                self.finding.drop()
            self._layers.pop(each).close()
        document = self._controller.measurable
        if document is not self._document:
            self.finding.drop()
            self._document = document
            # A correction decides what jobs visit, so it is never out of sight when a slide is reopened.
            if document and self.current is None and saved_correction(document.store):
                self._find(find_tissue, self._add_layer)
        self._refresh()

    def _close(self, document: Document) -> None:
        if document is self._document:
            self.finding.drop()
            self._document = None
        if shown := self._layers.pop(document, None):
            shown.close()

    def _show(self, is_shown: bool) -> None:
        if self.current:
            self.current.layer.visible = is_shown
        elif is_shown:
            self._find(find_tissue, self._add_layer)
        else:
            self.finding.cancel()

    def _take_tool(self, mode: str, is_taken: bool) -> None:
        if self.current:
            self.current.take_tool(mode if is_taken else "pan_zoom")
        else:
            self._find(find_tissue, partial(self._add_layer, mode=mode))
        self._refresh()

    def _reset(self) -> None:
        assert self.current is not None
        shown = self.current
        self._find(detected_tissue, lambda tissue: shown.revert(tissue.mask))

    def _find(self, finder: Callable[[SlideStore, Progress], Tissue], then: Callable[[Tissue], None]) -> None:
        assert self._document is not None
        self._then = then
        self.finding.start(partial(finder, self._document.store), FINDING_TISSUE)

    def _found(self, tissue: Tissue) -> None:
        self._then(tissue)
        if not tissue.mask.any():
            self.say("No tissue was found. If there is some, click Add and paint over it.")

    def _add_layer(self, tissue: Tissue, mode: str = "") -> None:
        assert self._document is not None
        shown = self._layers[self._document] = TissueLayer(self._document, tissue, self)
        shown.changed.connect(self._refresh)
        if mode:
            shown.take_tool(mode)

    def _refresh(self) -> None:
        shown, is_busy = self.current, self.finding.is_running
        is_corrected = shown is not None and shown.tissue.is_corrected
        area = f": {area_text(shown.tissue.area_mm2, 3)} mm²" if shown else ""
        self.show_box.setText(f"Show tissue{area}{', corrected' if is_corrected else ''}")
        self.show_box.setChecked(shown.layer.visible if shown else is_busy)
        self._buttons.setVisible(self.show_box.isChecked())
        for mode, button in self._tools.items():
            button.setChecked(shown is not None and shown.mode == mode)
        reason = "" if self._document else self._controller.blocker or NO_MPP
        set_blocker(self.show_box, reason, "Whole-slide jobs visit this area alone. Show it to correct it.")
        reason = reason or (f"{FINDING_TISSUE}…" if is_busy else "")
        set_blocker(self.add_button, reason, "Paint over tissue that was missed. Hold Space to move the slide.")
        set_blocker(self.erase_button, reason, "Rub out what jobs should skip. Hold Space to move the slide.")
        reason = reason or ("" if is_corrected else "The tissue has no corrections.")
        set_blocker(self.reset_button, reason, "Go back to the detected tissue.")
