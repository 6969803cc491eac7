"""One colour a tile, as a layer over its slide."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Layer
from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtWidgets import QCheckBox, QSlider
from superqt.utils import signals_blocked

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.colours import Colour
from napari_pluto.figures.legend import Legend, Swatches
from napari_pluto.figures.maps import tile_shading
from napari_pluto.figures.scales import look_up, opaque
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.io.reader import DRAWING_KEY, placement
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.tiles import Raster, Tiles

OPACITY = 0.6
_HEATMAP_KEY = "napari_pluto.heatmap"
_NOTHING = (1, 1, 4)
_CROPPED_SIDE = 1024
"""Squares that overhang the slide are divided until the layer has about this many pixels, and then cropped."""

_held: dict[Document, list[Layer]] = {}
"""The slides whose heatmaps are kept hidden, with the one that is to come back."""


def hold_heatmaps(document: Document) -> None:
    """Hide the slide's heatmap, and any that a job would show, until `release_heatmaps`. Its eye still shows it."""
    _held[document] = (shown := _shown_heatmaps(document)) or _held.get(document, [])
    for layer in shown:
        layer.visible = False


def release_heatmaps(document: Document) -> None:
    for layer in _held.pop(document, []):
        if layer in document.layers and not _shown_heatmaps(document):
            layer.visible = True
            document.attach(layer)  # This hides it again if another slide is being shown.


def _shown_heatmaps(document: Document) -> list[Layer]:
    return [layer for layer in document.layers if layer.visible and _HEATMAP_KEY in layer.metadata]


class HeatmapLayer(QObject):
    """A layer of colours between a slide and its outlines. Showing it hides the slide's other heatmaps.

    Keep one for as long as the slide is open: a new layer takes far longer than new colours.
    """

    changed = Signal()
    """It was hidden or shown, or its opacity changed, perhaps through napari's own controls."""

    def __init__(self, document: Document, layer: Layer) -> None:
        super().__init__()
        self.document, self.layer = document, layer
        layer.metadata[_HEATMAP_KEY] = True
        layer.events.visible.connect(self._hide_others)
        layer.events.visible.connect(self._announce)
        layer.events.opacity.connect(self._announce)

    @property
    def has_colours(self) -> bool:
        return True

    @property
    def is_shown(self) -> bool:
        return self.layer.visible and self.layer in self.document.viewer.layers

    def set_shown(self, shown: bool) -> None:
        """Hide it, or bring back its last colours, even if the user has deleted the layer."""
        if self.layer in (held := _held.get(self.document, [])):
            held.clear()
        if not shown or not self.has_colours:
            if self.layer.visible:
                self.layer.visible = False
        elif not self.is_shown and self.document.image in self.document.viewer.layers:  # It may be closing.
            self.layer.visible = True
            self.document.attach(self.layer)  # This hides it again if another slide is being shown.
            if self.layer not in self.document.viewer.layers:
                self._insert()
                self.changed.emit()
            if self.document in _held:
                hold_heatmaps(self.document)

    def remove(self) -> None:
        """Take the layer out of the viewer. Showing something puts it back."""
        if self.layer in self.document.viewer.layers:
            self.document.viewer.layers.remove(self.layer)

    def _insert(self) -> None:
        layers, outlines = self.document.viewer.layers, self.document.nuclei.outlines
        active = layers.selection.active
        above_slide = layers.index(self.document.image) + 1
        layers.insert(max(above_slide, layers.index(outlines) if outlines in layers else 0), self.layer)
        layers.selection.active = active

    def _hide_others(self, event: Any) -> None:
        if self.layer.visible:
            for layer in _shown_heatmaps(self.document):
                if layer is not self.layer:
                    layer.visible = False

    def _announce(self, event: Any) -> None:
        self.changed.emit()


class Heatmap(HeatmapLayer):
    """A layer with a pixel for each square of the tiles' grid."""

    def __init__(self, document: Document, name: str) -> None:
        layer = Image(
            np.zeros(_NOTHING, np.uint8),
            name=f"{name} ({document.slide.path.stem})",
            rgb=True,
            multiscale=False,
            contrast_limits=(0, 255),
            interpolation2d="nearest",
            opacity=OPACITY,
            **placement(document.slide),
        )
        super().__init__(document, layer)
        self.raster: Raster | None = None
        self._tiles: Tiles | None = None
        self._drawn: Raster | None = None

    @property
    def has_colours(self) -> bool:
        return self.raster is not None

    def show_classes(self, tiles: Tiles, winners: Labels, colours: Sequence[Colour], names: Sequence[str] = ()) -> None:
        """A winner of -1 leaves its tile clear."""
        key = Swatches("Classes", dict(zip(names, colours, strict=False)))
        self.show_colours(tiles, look_up(opaque(colours), winners), [key])

    def show_colours(self, tiles: Tiles, colours: Pixels, legend: Legend = ()) -> None:
        """`colours` is (N, 3), or (N, 4) with opacities. The legend is for figures."""
        if not len(tiles):
            return self.remove()
        if tiles is not self._tiles:
            self.place(tiles, tiles.raster())
        assert self._drawn is not None
        raster, colours = self._drawn, colours if colours.shape[1] == 4 else opaque(colours)
        self.layer.data = look_up(colours, raster.index)
        self.layer.metadata[DRAWING_KEY] = lambda: tile_shading(raster, colours, legend, self.layer.opacity)
        self.set_shown(True)

    def tile_at(self, x: float, y: float) -> int | None:
        """The number of the tile whose square holds a level-0 point."""
        return int(self.raster.index[square]) if self.raster and (square := self.raster.square_at(x, y)) else None

    def clear(self) -> None:
        """Drop the colours, so that they cannot be shown again by mistake, but keep the layer."""
        if self.raster is not None:
            self._tiles = self.raster = self._drawn = None
            self.layer.data = np.zeros(_NOTHING, np.uint8)
            self.layer.metadata.pop(DRAWING_KEY, None)
            self.set_shown(False)

    def remove(self) -> None:
        super().remove()
        self.clear()

    def place(self, tiles: Tiles, raster: Raster) -> None:
        """Place the layer over these tiles. Call it first with a large raster that was made in a thread."""
        self._tiles, self.raster = tiles, raster
        self._drawn = raster = _within(raster, self.document.slide)
        where = placement(self.document.slide)
        pixel = np.array(where["scale"])
        self.layer.units, self.layer.scale = where["units"], raster.step * pixel
        # napari puts the centre of a layer's first pixel at its origin, the slide's as well as ours.
        self.layer.translate = (np.array([raster.top, raster.left]) + (raster.step - 1) / 2) * pixel


def _within(raster: Raster, slide: Slide) -> Raster:
    """napari cannot clip an image, and squares at the edge would spill past the slide."""
    corner, size = np.array([raster.top, raster.left]), np.array([slide.height, slide.width])
    if corner.min() >= 0 and (corner + np.multiply(raster.index.shape, raster.step) <= size).all():
        return raster
    parts = max(1, _CROPPED_SIDE // max(raster.index.shape))
    step = raster.step / parts
    first, end = np.rint([-corner / step, (size - corner) / step]).clip(0).astype(int)
    index = raster.index.repeat(parts, axis=0).repeat(parts, axis=1)[first[0] : end[0], first[1] : end[1]]
    top, left = corner + first * step
    return Raster(index, left, top, step) if index.size else raster


class Heatmaps(Part, QObject):
    """A tab's heatmap on each open slide. Each is made when it is first asked for, and removed with its slide."""

    def __init__(self, controller: Controller, name: str, parent: QObject) -> None:
        super().__init__(parent)
        self._name = name
        self.made: dict[Document, Heatmap] = {}
        self.listen(controller.closing, self._remove)

    def __getitem__(self, document: Document) -> Heatmap:
        if document not in self.made:
            self.made[document] = Heatmap(document, self._name)
        return self.made[document]

    def release(self) -> None:
        for document in list(self.made):
            self._remove(document)

    def _remove(self, document: Document) -> None:
        if heatmap := self.made.pop(document, None):
            heatmap.remove()


class HeatmapControls(QObject):
    """A checkbox that shows a heatmap and a slider for its opacity. They stay in step with napari's own controls."""

    def __init__(self, title: str, parent: QObject) -> None:
        super().__init__(parent)
        self.heatmap: HeatmapLayer | None = None
        self.show_box, self.opacity = QCheckBox(title), QSlider(Qt.Orientation.Horizontal)
        self.opacity.setRange(0, 100)
        self.opacity.setValue(round(100 * OPACITY))
        self.show_box.clicked.connect(self._set_shown)
        self.opacity.valueChanged.connect(self._set_opacity)

    def control(self, heatmap: HeatmapLayer | None) -> None:
        if self.heatmap is not None:
            self.heatmap.changed.disconnect(self._refresh)
        self.heatmap = heatmap
        if heatmap is not None:
            self._set_opacity()
            heatmap.changed.connect(self._refresh)
        self._refresh()

    def _set_shown(self, is_shown: bool) -> None:
        if self.heatmap is not None:
            self.heatmap.set_shown(is_shown)

    def _set_opacity(self) -> None:
        if self.heatmap is not None:
            self.heatmap.layer.opacity = self.opacity.value() / 100

    def _refresh(self) -> None:
        self.show_box.setChecked(self.heatmap is not None and self.heatmap.is_shown)
        if self.heatmap is not None:
            with signals_blocked(self.opacity):
                self.opacity.setValue(round(100 * self.heatmap.layer.opacity))
