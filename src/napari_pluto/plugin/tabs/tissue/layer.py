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
from napari_pluto.plugin.figure.shown import labels_shading
from napari_pluto.plugin.io.reader import DRAWING_KEY
from napari_pluto.plugin.widgets import one_shot
from napari_pluto.storage.tissue import Tissue

_COLOUR, _OPACITY = "#00c8a0", 0.18
_SAVE_MS = 200
_BRUSH_SCREEN_PX = 40


def insert_over_slide(document: Document, layer: Labels) -> None:
    """It goes under the outlines, and the user keeps the tool in hand."""
    document.attach(layer)
    layers = document.viewer.layers
    active = layers.selection.active
    layers.insert(layers.index(document.image) + 1, layer)
    layers.selection.active = active


def brush_for(document: Document, layer: Labels) -> int:
    return max(1, round(_BRUSH_SCREEN_PX / document.viewer.scene.camera.zoom / layer.scale[-1]))


class TissueLayer(QObject):
    changed = Signal()
    failed = Signal(str)

    def __init__(self, document: Document, tissue: Tissue, parent: QObject) -> None:
        super().__init__(parent)
        self.document, self.tissue = document, tissue
        self._detected = None if tissue.is_corrected else tissue.mask
        # One thread, so that corrections reach the disk in their order.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[bool] | None = None
        self._save_timer = one_shot(self, _SAVE_MS, self._save)
        self._fitted_brush = 0
        self.layer = Labels(
            tissue.mask.astype(np.uint8),
            name=f"Tissue ({document.slide.path.stem})",
            colormap=DirectLabelColormap(color_dict={0: "transparent", None: _COLOUR}),
            opacity=_OPACITY,
            units=("um", "um"),
            **self._placement(tissue.mask),
        )
        key = Swatches("", {"Tissue": from_hex(_COLOUR)})
        self.layer.metadata[DRAWING_KEY] = lambda: labels_shading(document, self.layer, [key])
        insert_over_slide(document, self.layer)
        for emitter, listener in self._connections():
            emitter.connect(listener)

    def take_tool(self, mode: str) -> None:
        """`mode` is napari's: paint, erase or pan_zoom."""
        self.layer.visible = True
        self.document.viewer.layers.selection.active = self.layer
        self.layer.selected_label, self.layer.mode = 1, mode
        self._fitted_brush = self.layer.brush_size
        self._fit_brush()

    def revert(self, detected: Mask) -> None:
        self._detected = detected
        if detected.shape != self.layer.data.shape:  # It was corrected at another resolution.
            self.layer.data = detected.astype(np.uint8)
            for name, value in self._placement(detected).items():
                setattr(self.layer, name, value)
        elif (differing := np.flatnonzero(detected != (self.layer.data > 0))).size:
            squares = np.unravel_index(differing, detected.shape)
            self.layer.data_setitem(squares, detected[squares].astype(np.uint8))  # This edit can be undone.
        self._save(always=True)

    def flush(self) -> bool:
        """Wait until the disk has what the layer shows. False if it could not be written."""
        self._save(always=self._writing is not None and not self._writing.result())
        return self._writing is None or self._writing.result()

    def close(self) -> None:
        self.flush()
        self._writer.shutdown()
        for emitter, listener in self._connections():
            emitter.disconnect(listener)
        if self.layer in self.document.viewer.layers:
            self.document.viewer.layers.remove(self.layer)
        self.deleteLater()

    def _connections(self) -> list[tuple[Any, Any]]:
        events = self.layer.events
        return [
            (events.paint, self._save_soon),
            (events.set_data, self._save_soon),  # Undo and redo have no event of their own.
            (events.mode, self._announce),
            (events.visible, self._announce),
            (self.document.viewer.scene.camera.events.zoom, self._fit_brush),
        ]

    def _placement(self, mask: Mask) -> dict[str, Any]:
        square_um = np.divide((self.tissue.height, self.tissue.width), mask.shape) * self.tissue.mpp
        # napari puts the centre of a layer's first pixel at its origin.
        return {"scale": square_um, "translate": (square_um - self.tissue.mpp) / 2}

    def _fit_brush(self, event: Any = None) -> None:
        """The brush keeps its size on the screen, until the user chooses one."""
        if self.layer.brush_size == self._fitted_brush:
            self.layer.brush_size = self._fitted_brush = brush_for(self.document, self.layer)

    def _announce(self, event: Any) -> None:
        self.changed.emit()

    def _save_soon(self, event: Any) -> None:
        self._save_timer.start()

    def _save(self, always: bool = False) -> None:
        self._save_timer.stop()
        mask = self.layer.data > 0
        if always or not np.array_equal(mask, self.tissue.mask):
            is_corrected = self._detected is None or not np.array_equal(mask, self._detected)
            self.tissue = Tissue(mask, self.tissue.width, self.tissue.height, self.tissue.mpp, is_corrected)
            self._writing = self._writer.submit(self._write, self.tissue)
            self.changed.emit()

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
