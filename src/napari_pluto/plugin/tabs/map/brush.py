"""The brush that corrects and teaches a map, and its strokes on the canvas."""

from collections.abc import Sequence
from typing import ClassVar

import napari
import shapely
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QCursor, QPainter, QPainterPath, QTransform
from qtpy.QtWidgets import QLabel, QSlider

from napari_pluto.arrays import Floats
from napari_pluto.geometry import whole_box
from napari_pluto.plugin.canvas.overlay import path_of, stroke
from napari_pluto.plugin.canvas.places import Point
from napari_pluto.plugin.canvas.tool import BRUSH_WIDTHS, CanvasTool, Gesture, loop_of, ring_cursor
from napari_pluto.plugin.tabs.map.histories import CorrectionHistory, StrokeHistory
from napari_pluto.plugin.teaching.tool import ExampleTool
from napari_pluto.storage.maps.strokes import REVIEWED, brush_shape

_FIRST_WIDTH, _TRAIL_ALPHA = 20, 170


class Brush(ExampleTool):
    gestures: ClassVar[dict[str, Gesture]] = {"stroke": "line", "region": "loop", "erase": "line", REVIEWED: "loop"}

    def __init__(self, viewer: napari.Viewer, fill_alpha: int) -> None:
        """With a `fill_alpha` of 0, strokes are only outlined."""
        super().__init__(viewer)
        self._fill_alpha = fill_alpha
        self.width_slider = QSlider(Qt.Orientation.Horizontal)
        self.width_slider.setRange(*BRUSH_WIDTHS)
        self.width_slider.setValue(_FIRST_WIDTH)
        self.width_slider.setToolTip("The brush's width on the screen. Zoom in for finer strokes.")
        self.width_slider.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.width_slider.valueChanged.connect(self._show_width)
        self.controls = (QLabel("Width"), self.width_slider)
        self._paths: tuple[object, dict[str, QPainterPath]] = None, {}

    def mode_cursor(self) -> QCursor:
        return ring_cursor(self.width_slider.value()) if self._is_round else super().mode_cursor()

    def takes_press(self, point: Point) -> bool:
        return True

    def drawn_state(self) -> tuple[object, ...]:
        return self.current_history.examples, self.current_history.strokes

    def paint_drawn(self, painter: QPainter, to_canvas: QTransform) -> None:
        history = self.current_history
        if self._paths[0] is not history.strokes:
            self._paths = history.strokes, {name: path_of(shape) for name, shape in history.strokes.by_class.items()}
        for each in history.examples.classes:
            if (path := self._paths[1].get(each.name)) is not None:
                colour, path = QColor(each.colour), to_canvas.map(path)
                painter.fillPath(path, QColor(colour.red(), colour.green(), colour.blue(), self._fill_alpha))
                stroke(painter, path, colour.lighter(), 1.5)
        if history.reviewed is not None:
            stroke(painter, to_canvas.map(path_of(history.reviewed)), QColor("white"), style=Qt.PenStyle.DashLine)

    def paint_trail(self, painter: QPainter, to_canvas: QTransform) -> None:
        if not self._is_round:
            return CanvasTool.paint_trail(self, painter, to_canvas)
        colour = QColor(
            "white" if self.mode == "erase" else self.current_history.examples.classes[self.class_index].colour
        )
        colour.setAlpha(_TRAIL_ALPHA)
        self.paint_brushed(painter, to_canvas, colour, self.width_slider.value())

    def apply(self, trail: Floats) -> None:
        history = self.current_history
        with self.reporting_errors():
            if self.mode == REVIEWED:
                assert isinstance(history, CorrectionHistory)
                if len(trail) == 1 and (area := _part_at(history.reviewed, trail[0].tolist())):
                    return history.review(area.buffer(0.01, join_style="bevel"), is_reviewed=False)
                return history.review(shape) if (shape := self._on_slide(self._loop(trail))).area else None
            radius = self.width_slider.value() / 2 * self.screen_px()
            shape = brush_shape(trail, radius) if self._is_round else self._loop(trail)
            if (shape := self._on_slide(shape)).area:
                history.paint(shape, None if self.mode == "erase" else history.examples.classes[self.class_index].name)

    @property
    def current_history(self) -> StrokeHistory:
        assert isinstance(self.history, StrokeHistory)
        return self.history

    @property
    def _is_round(self) -> bool:
        return self.mode in ("stroke", "erase")

    def _on_slide(self, shape: shapely.Geometry) -> shapely.Geometry:
        assert self.document is not None
        return shape.intersection(shapely.box(*whole_box(self.document.slide)))

    def _loop(self, trail: Floats) -> shapely.Geometry:
        return loop_of(trail, "Drag a loop around the area.").simplify(self.screen_px() / 2)

    def _show_width(self) -> None:
        if self._is_round:
            self.canvas.setCursor(self.mode_cursor())


def _part_at(area: shapely.Geometry | None, point: Sequence[float]) -> shapely.Geometry | None:
    return next((part for part in shapely.get_parts(area) if shapely.intersects_xy(part, *point)), None)
