"""The Explore page's views that need no labels."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QRectF, Qt, Signal
from qtpy.QtGui import QColor, QHideEvent, QPainter, QPainterPath, QShowEvent, QTransform
from qtpy.QtWidgets import QLabel, QSlider, QSpinBox, QWidget

from napari_pluto.analysis.explore.features import FeatureCache
from napari_pluto.analysis.explore.maps import clusters, colour_map, similarity
from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.colours import distinct_colours
from napari_pluto.figures.legend import ColourScale
from napari_pluto.figures.scales import scale_colours, value_colours
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.heatmap import Heatmap
from napari_pluto.plugin.canvas.overlay import stroke
from napari_pluto.plugin.canvas.tool import CanvasTool
from napari_pluto.plugin.widgets import PlainLabel, column_layout, row
from napari_pluto.plugin.widgets.background import Work
from napari_pluto.plugin.widgets.class_list import ClassList, area_column
from napari_pluto.plugin.widgets.colour_bar import ColourBar
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.storage.embeddings.tiles import Raster

_MOST_CLUSTERS = 16
_SIMILARITY_COLOURS, _SIMILARITY_LIMITS = "viridis", (0.0, 1.0)


_LEAST_SCREEN_PX = 12


class Marker(CanvasTool):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer, "watch")
        self.square: QRectF | None = None

    def mark(self, raster: Raster, x: float, y: float) -> int | None:
        """Returns the tile at a point. If there is none, the mark stays where it was."""
        if (square := raster.square_at(x, y)) is None:
            return None
        row, column = square
        self.square = QRectF(
            raster.left + column * raster.step, raster.top + row * raster.step, raster.step, raster.step
        )
        self.update()
        return int(raster.index[row, column])

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        if self.square is not None:
            box, path = to_canvas.mapRect(self.square), QPainterPath()
            margin = max(0, _LEAST_SCREEN_PX - box.width()) / 2
            path.addRect(box.adjusted(-margin, -margin, margin, margin))
            stroke(painter, path, QColor("white"), 3)


@dataclass(frozen=True, eq=False)
class EmbeddedSlide:
    """An embedded slide, and the layer that its maps go to."""

    document: Document
    features: FeatureCache
    heatmap: Heatmap

    def areas_mm2(self, winners: Labels, count: int) -> Floats:
        return np.bincount(winners, self._square_areas, count).astype(float)

    @cached_property
    def _square_areas(self) -> Floats:
        slide = self.document.slide
        return self.features.tiles.areas_mm2(slide.width, slide.height, slide.require_mpp())


class Page(Part, QWidget):
    """The section runs a page's `work` in a thread, and hands the result to its `show_result`."""

    outdated = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.embedded: EmbeddedSlide | None = None

    def open(self, embedded: EmbeddedSlide | None) -> None:
        self.embedded = embedded

    def work(self, features: FeatureCache) -> Work | None:
        """The work that makes the page's map, or None while there is nothing to show."""
        raise NotImplementedError

    def show_result(self, embedded: EmbeddedSlide, result: Any) -> None:
        raise NotImplementedError

    def release(self) -> None:
        self.embedded = None


class ColoursPage(Page):
    def __init__(self) -> None:
        super().__init__()
        column_layout(self, PlainLabel("Tiles that look alike get like colours. They do not compare between slides."))

    def work(self, features: FeatureCache) -> Work:
        return partial(colour_map, features)

    def show_result(self, embedded: EmbeddedSlide, result: Pixels) -> None:
        embedded.heatmap.show_colours(embedded.features.tiles, result)


class ClustersPage(Page):
    def __init__(self) -> None:
        super().__init__()
        self.count, self.legend = QSpinBox(), ClassList()
        self.count.setRange(2, _MOST_CLUSTERS)
        self.count.setValue(6)
        self.count.setKeyboardTracking(False)
        column_layout(self, row(QLabel("Number of clusters"), self.count), self.legend)
        self.count.valueChanged.connect(self.outdated)

    def open(self, embedded: EmbeddedSlide | None) -> None:
        super().open(embedded)
        self.legend.show_classes([], None)

    def work(self, features: FeatureCache) -> Work:
        return partial(clusters, features, self.count.value())

    def show_result(self, embedded: EmbeddedSlide, result: Labels) -> None:
        count = int(result.max()) + 1
        colours, names = distinct_colours(count), [f"No. {number + 1}" for number in range(count)]
        embedded.heatmap.show_classes(embedded.features.tiles, result, colours, names)
        self.legend.show_classes(names, colours, area_column(embedded.areas_mm2(result, count)))


class SimilarPage(Page):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self.tile: int | None = None
        self.values: Floats | None = None
        self.marker, self.bar = self.own(Marker(viewer)), ColourBar()
        self.bar.show_scale(_SIMILARITY_COLOURS, _SIMILARITY_LIMITS, ("unlike", "alike"))
        self.threshold, self.threshold_label = QSlider(Qt.Orientation.Horizontal), QLabel()
        self.threshold.setRange(0, 99)
        self.threshold.setToolTip("Leave the tiles that are less alike than this uncoloured.")
        hint = PlainLabel("Click the tissue to find more like it. Dragging still moves the slide.")
        column_layout(self, hint, self.bar, row(self.threshold_label, self.threshold))
        self.marker.clicked.connect(self._choose)
        self.threshold.valueChanged.connect(self._colour)
        self._colour()

    def open(self, embedded: EmbeddedSlide | None) -> None:
        super().open(embedded)
        self.tile = self.values = self.marker.square = None
        self._lay_marker()

    def work(self, features: FeatureCache) -> Work | None:
        return None if self.tile is None else partial(similarity, features, self.tile)

    def show_result(self, embedded: EmbeddedSlide, result: Floats) -> None:
        self.values = result
        self._colour()

    def showEvent(self, event: QShowEvent) -> None:
        self._lay_marker()

    def hideEvent(self, event: QHideEvent) -> None:
        self._lay_marker()

    def _lay_marker(self) -> None:
        self.marker.lay_over(self.embedded.document if self.embedded and self.isVisible() else None)

    def _choose(self, x: float, y: float) -> None:
        assert self.embedded is not None
        if (tile := self.marker.mark(self.embedded.features.raster, x, y)) is None:
            self.say("No tile is embedded there. Click on the tissue.")
        else:
            self.tile = tile
            self.say("")
            self.outdated.emit()

    def _colour(self) -> None:
        least = self.threshold.value() / 100
        self.threshold_label.setText(f"Show from {least:.2f}")
        if self.embedded is not None and self.values is not None:
            tiles, values = self.embedded.features.tiles, self.values.clip(min=0)
            colours = value_colours(values, _SIMILARITY_COLOURS, _SIMILARITY_LIMITS, least)
            key = ColourScale("Similarity", scale_colours(_SIMILARITY_COLOURS), self.bar.labels)
            self.embedded.heatmap.show_colours(tiles, colours, [key])
