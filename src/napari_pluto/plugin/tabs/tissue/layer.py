"""One slide's tissue as a layer to paint on, which saves what is painted."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils import DirectLabelColormap
from qtpy.QtCore import QObject, Signal

from napari_pluto.analysis.tissue.finding import forget_correction, save_correction
from napari_pluto.arrays import Mask
from napari_pluto.colours import from_hex
from napari_pluto.errors import one_line
from napari_pluto.figures.legend import Swatches
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.tabs.tissue.painted import PaintedLayer
from napari_pluto.storage.tissue import Tissue

_COLOUR, _OPACITY = "#00c8a0", 0.18


class TissueLayer(PaintedLayer):
    failed = Signal(str)

    def __init__(self, document: Document, tissue: Tissue, parent: QObject) -> None:
        layer = Labels(
            tissue.mask.astype(np.uint8),
            name=f"Tissue ({document.slide.path.stem})",
            colormap=DirectLabelColormap(color_dict={0: "transparent", None: _COLOUR}),
            opacity=_OPACITY,
            units=("um", "um"),
            **_placement(tissue, tissue.mask),
        )
        super().__init__(document, layer, Swatches("", {"Tissue": from_hex(_COLOUR)}), parent)
        self.tissue = tissue
        self._detected = None if tissue.is_corrected else tissue.mask
        # One thread, so that corrections reach the disk in their order.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[bool] | None = None
        self._fitted_brush = 0
        self.edited.connect(self._save)
        self.failed.connect(self.say)  # A signal, since the writer has a thread of its own.
        self.listen(document.viewer.scene.camera.events.zoom, self._follow_zoom)

    def take_tool(self, mode: str) -> None:
        self.layer.selected_label = 1
        super().take_tool(mode)

    def revert(self, detected: Mask) -> None:
        self._detected = detected
        if detected.shape != self.layer.data.shape:  # It was corrected at another resolution.
            self.layer.data = detected.astype(np.uint8)
            for name, value in _placement(self.tissue, detected).items():
                setattr(self.layer, name, value)
        elif (differing := np.flatnonzero(detected != (self.layer.data > 0))).size:
            squares = np.unravel_index(differing, detected.shape)
            self.layer.data_setitem(squares, detected[squares].astype(np.uint8))  # This edit can be undone.
        self._save(always=True)

    def flush(self) -> bool:
        """Wait until the disk has what the layer shows. False if it could not be written."""
        is_written = self._writing is None or self._writing.result()
        if self._take_mask(always=not is_written):
            # On this thread, since the writer takes no more work once Python is exiting.
            is_written, self._writing = self._write(self.tissue), Future()
            self._writing.set_result(is_written)
        return is_written

    def close(self) -> None:
        self.flush()
        self._writer.shutdown()
        super().close()

    def _fit_brush(self) -> None:
        super()._fit_brush()
        self._fitted_brush = self.layer.brush_size

    def _follow_zoom(self, event: Any) -> None:
        """The brush keeps its size on the screen, until the user chooses one."""
        if self.layer.brush_size == self._fitted_brush:
            self._fit_brush()

    def _save(self, always: bool = False) -> None:
        if self._take_mask(always):
            self._writing = self._writer.submit(self._write, self.tissue)

    def _take_mask(self, always: bool) -> bool:
        """Make what is painted the tissue. False if there is nothing to write."""
        mask = self.layer.data > 0
        if not always and np.array_equal(mask, self.tissue.mask):
            return False
        is_corrected = self._detected is None or not np.array_equal(mask, self._detected)
        self.tissue = Tissue(mask, self.tissue.width, self.tissue.height, self.tissue.mpp, is_corrected)
        self.changed.emit()
        return True

    def _write(self, tissue: Tissue) -> bool:
        try:
            if tissue.is_corrected:
                save_correction(self.document.store, tissue.mask)
            else:
                forget_correction(self.document.store)
        except OSError as error:
            self.failed.emit(f"The tissue could not be saved ({one_line(error)}). Make that folder writable.")
            return False
        self.document.tissue_saved.emit()
        return True


def _placement(tissue: Tissue, mask: Mask) -> dict[str, Any]:
    square_um = np.divide((tissue.height, tissue.width), mask.shape) * tissue.mpp
    # napari puts the centre of a layer's first pixel at its origin.
    return {"scale": square_um, "translate": (square_um - tissue.mpp) / 2}
