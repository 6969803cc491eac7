"""The user's examples on the canvas, and the tool that draws, moves and erases them."""

import math
from collections.abc import Sequence
from typing import ClassVar

import napari
import shapely
from qtpy.QtCore import QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QCursor, QPainter, QPainterPath, QPolygonF, QTransform
from qtpy.QtWidgets import QWidget

from napari_pluto.analysis.teach.examples import Drawing, TrainingExamples
from napari_pluto.arrays import Floats
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.overlay import stroke
from napari_pluto.plugin.canvas.places import Point, screen_px
from napari_pluto.plugin.canvas.tool import CLICK_SCREEN_PX, CanvasTool, Gesture
from napari_pluto.plugin.teaching.history import History

_REACH_SCREEN_PX = 8
_FILL_ALPHA = 50


class ExampleTool(CanvasTool):
    mode_changed = Signal()
    gestures: ClassVar[dict[str, Gesture]] = {"stroke": "line", "region": "loop", "move": "line", "erase": "line"}

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer)
        self.history: History | None = None
        self.mode = ""
        """One of `gestures`, or "" for no tool."""
        self.controls: tuple[QWidget, ...] = ()
        """The tool's own settings, which a panel puts beside its buttons."""
        self.class_index = 0
        """The class that new drawings belong to."""
        self._held: int | None = None
        """The drawing that was last pressed to be moved or erased."""
        self.traced.connect(self.apply)
        self.dropped.connect(lambda: self.take(""))

    def open(self, document: Document | None, history: History | None) -> None:
        if self.mode and (history is not self.history or document is not self.document):
            self.take("")
        self.history = history
        self.lay_over(document if history else None)

    def take(self, mode: str) -> None:
        self.mode = mode
        self.set_gesture(self.gestures.get(mode, ""), self.mode_cursor())
        self.mode_changed.emit()

    def mode_cursor(self) -> QCursor:
        return QCursor(Qt.CursorShape.SizeAllCursor if self.mode == "move" else Qt.CursorShape.CrossCursor)

    def takes_press(self, point: Point) -> bool:
        assert self.history is not None
        if self.mode in ("stroke", "region"):
            self._held = None
            return True
        self._held = drawing_at(self.history.examples.drawings, point, _REACH_SCREEN_PX * self.screen_px())
        self.update()
        return self._held is not None

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        self.paint_cached(painter, to_canvas, self.paint_drawn, self.drawn_state())
        if self.trail:
            self.paint_trail(painter, to_canvas)

    def drawn_state(self) -> tuple[object, ...]:
        """All that `paint_drawn` depends on."""
        assert self.history is not None
        return self.history.examples, self._held if self.trail else None

    def paint_drawn(self, painter: QPainter, to_canvas: QTransform) -> None:
        """Paint all but the drawing that is being dragged."""
        assert self.history is not None
        examples, held = self.history.examples, self._held if self.trail else None
        _paint(painter, examples, [each for at, each in enumerate(examples.drawings) if at != held], to_canvas)

    def paint_trail(self, painter: QPainter, to_canvas: QTransform) -> None:
        assert self.history is not None
        _paint(painter, self.history.examples, self._drawn(self.trail), to_canvas)

    def apply(self, trail: Floats) -> None:
        assert self.history is not None
        examples = self.history.examples
        at = len(examples.drawings) if self._held is None else self._held
        drawings = [*examples.drawings[:at], *self._drawn(trail.tolist()), *examples.drawings[at + 1 :]]
        self.history.change(examples.with_drawings(*drawings))

    def _drawn(self, trail: Sequence[Point]) -> list[Drawing]:
        """The one drawing that this trail leaves on the slide, or none if it erases."""
        assert self.history is not None
        if self.mode == "erase":
            return []
        if self._held is not None:
            (x, y), (now_x, now_y), held = trail[0], trail[-1], self.history.examples.drawings[self._held]
            is_click = math.dist((x, y), (now_x, now_y)) < CLICK_SCREEN_PX * self.screen_px()
            return [held if is_click else held.moved(now_x - x, now_y - y)]
        line = shapely.LineString([trail[0], *trail]).simplify(self.screen_px() / 2)
        points = tuple((round(x, 1), round(y, 1)) for x, y in line.coords)
        return [Drawing(owner=self.class_index, kind="region" if self.mode == "region" else "stroke", points=points)]

    def screen_px(self) -> float:
        assert self.document is not None
        return screen_px(self.document)


def drawing_at(drawings: Sequence[Drawing], point: Point, reach: float) -> int | None:
    """The index of the nearest drawing within reach, or else of the smallest region around the point."""
    place = shapely.Point(point)
    distances = [(each.line().distance(place), at) for at, each in enumerate(drawings)]
    if distances and min(distances)[0] <= reach:
        return min(distances)[1]
    insides = [each.inside() for each in drawings]
    around = [(inside.area, at) for at, inside in enumerate(insides) if inside.intersects(place)]
    return min(around)[1] if around else None


def _paint(painter: QPainter, examples: TrainingExamples, drawings: Sequence[Drawing], to_canvas: QTransform) -> None:
    view = QRectF(painter.viewport())
    for drawing in drawings:
        line = to_canvas.map(QPolygonF([QPointF(*point) for point in drawing.points]))
        box, path = line.boundingRect(), QPainterPath()
        if not box.adjusted(-5, -5, 5, 5).intersects(view):
            continue
        colour = QColor(examples.classes[drawing.owner].colour)
        if max(box.width(), box.height()) < CLICK_SCREEN_PX:
            path.addEllipse(box.center(), 2, 2)
        else:
            path.addPolygon(line)
        if drawing.kind == "region":
            path.closeSubpath()
            path.setFillRule(Qt.FillRule.WindingFill)
            painter.fillPath(path, QColor(colour.red(), colour.green(), colour.blue(), _FILL_ALPHA))
        stroke(painter, path, colour, 3)
