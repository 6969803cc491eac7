"""A region of a slide's objects, checked out into a napari Labels layer."""

import numpy as np
import shapely
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap

from napari_pluto.geometry import Box
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.places import Point
from napari_pluto.plugin.tabs.correct.objects import map_step, shown_of
from napari_pluto.storage.corrections.checkout import Checkout, check_out

_LONGEST_SIDE = 1280
"""The longest side in painted pixels. Each stroke reads the region again, so it must stay small."""
_BRUSH_PIXELS = 9
_TINT = (1, 1, 1, 0.2)


class PaintLayer:
    """A layer that tints the objects and shows the present stroke. The overlay still draws the outlines."""

    def __init__(self, document: Document) -> None:
        self.document, self.results = document, document.chosen
        self.checkout = self._check_out(document.view().centre)
        step = self.checkout.step * document.slide.require_mpp()
        self.layer = Labels(
            self.checkout.labels.copy(),
            name=f"Painting {self.results.kind.name} ({document.slide.path.stem})",
            colormap=CyclicLabelColormap(colors=np.array([(0, 0, 0, 0), _TINT, _TINT])),
            opacity=1.0,
            scale=(step, step),
            translate=self._corner(),
            units=("um", "um"),
        )
        self.layer.brush_size, self._loaded = _BRUSH_PIXELS, self._state()
        layers = document.viewer.layers
        document.attach(self.layer)
        layers.insert(layers.index(self.results.outlines), self.layer)
        self._choose_new_label()

    def take_tool(self, mode: str) -> None:
        """`mode` is napari's: paint or erase."""
        self.layer.visible = True
        self.document.viewer.layers.selection.active = self.layer
        self.layer.mode = mode

    def begin_stroke(self, point: Point) -> None:
        """Move the region to the stroke if need be. A brush grows the object that it starts in, and no other."""
        if not shapely.intersects_xy(shapely.box(*self.checkout.box), *point):
            self.checkout = self._check_out(point)
            self.layer.data, self.layer.translate = self.checkout.labels.copy(), self._corner()
        elif self._state() != self._loaded:  # A model or another window has been at work.
            self.reload()
        self.layer.preserve_labels = self.layer.mode == "paint"
        place = (np.subtract(point, self.checkout.box[:2]) // self.checkout.step).astype(int)[::-1]
        label = self.checkout.labels[*place.clip(0, np.subtract(self.checkout.labels.shape, 1))]
        self.layer.selected_label = int(label) or len(self.checkout.objects) + 1

    def save(self, new_class: str) -> None:
        self.checkout.commit(self.layer.data, new_class, name="Erase" if self.layer.mode == "erase" else "Paint")

    def reload(self) -> None:
        """Show what is stored."""
        self.checkout = check_out(shown_of(self.results), self.checkout.box, self.checkout.step)
        looks_alike = np.array_equal(self.layer.data > 0, self.checkout.labels > 0)  # All labels have one tint.
        self.layer.data[:], self._loaded = self.checkout.labels, self._state()
        if not looks_alike:
            self.layer.refresh(extent=False, thumbnail=False)
        self._choose_new_label()

    def close(self) -> None:
        self.layer.mode = "pan_zoom"  # Or napari leaves the brush's ring on the canvas.
        if self.layer in (layers := self.document.viewer.layers):
            if layers.selection.active is self.layer and self.results.has_layer:
                layers.selection.active = self.results.outlines
            layers.remove(self.layer)
        self.document.detach(self.layer)

    def _state(self) -> object:
        shown = shown_of(self.results)
        return shown, shown.corrections.revision(), shown.store and shown.store.last_change()

    def _choose_new_label(self) -> None:
        self.layer.selected_label = len(self.checkout.objects) + 1

    def _check_out(self, point: Point) -> Checkout:
        """The view, or as much of it as fits around a point."""
        step, view = map_step(self.results), np.reshape(self.document.view(), (2, 2))
        first, last = view.clip(0, (self.results.slide.width, self.results.slide.height))
        size = np.minimum(last - first, _LONGEST_SIDE * step)
        corner = np.clip(point - size / 2, first, last - size)
        return check_out(shown_of(self.results), Box(*corner, *corner + size), step)

    def _corner(self) -> tuple[float, float]:
        """The layer's translation. napari places a pixel by its centre."""
        box, mpp, shift = self.checkout.box, self.results.slide.require_mpp(), (self.checkout.step - 1) / 2
        return (box.top + shift) * mpp, (box.left + shift) * mpp
