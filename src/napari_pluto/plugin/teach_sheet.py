"""The lesson's drawings on the canvas, and the tools that draw, move and erase them."""

import math
from collections.abc import Sequence

import napari
import shapely
from qtpy.QtCore import QEvent, QObject, QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QKeySequence, QPainter, QPainterPath, QPaintEvent, QPixmap, QPolygonF, QTransform

from napari_pluto.inference.teach_lesson import Drawing, Lesson
from napari_pluto.plugin.canvas_places import Point, screen_px, slide_point
from napari_pluto.plugin.document import Document
from napari_pluto.plugin.explore_sheet import CLICK_SCREEN_PX, PRESSES, Sheet, outline
from napari_pluto.plugin.ruler import Ruler
from napari_pluto.plugin.teach_notebook import Notebook

_REACH_SCREEN_PX = 8
_FILL_ALPHA = 50
_KEY_EVENTS = (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress, QEvent.Type.KeyRelease)
_MOUSE_EVENTS = (*PRESSES, QEvent.Type.MouseMove, QEvent.Type.MouseButtonRelease)


class TeachSheet(Sheet):
    """While it has a tool it takes the left button's drags, unless Space is held."""

    tool_changed = Signal()

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(viewer)
        self.notebook: Notebook | None = None
        self.tool = ""
        """stroke, region, move, erase or none."""
        self.owner = 0
        """The class that new drawings belong to."""
        self._trail: list[Point] = []
        """Where the pointer has been since the press."""
        self._held: int | None = None
        self._is_space_held = False
        self._still: tuple[tuple[object, ...], QPixmap] = ((), QPixmap())
        for ruler in self.canvas.findChildren(Ruler):
            ruler.installEventFilter(self)

    def open(self, document: Document | None, notebook: Notebook | None) -> None:
        if notebook is not self.notebook or document is not self.document:
            self.take_tool("")
        self.notebook = notebook
        self.lay_over(document if notebook else None)

    def take_tool(self, tool: str) -> None:
        if tool:
            self.drop_layer_tool()
            self.canvas.installEventFilter(self)  # Again, to come before the ruler.
            self.canvas.setFocus()
            self.canvas.setCursor(Qt.CursorShape.SizeAllCursor if tool == "move" else Qt.CursorShape.CrossCursor)
        elif self.tool and not self.layer_has_tool:
            self.canvas.unsetCursor()
        self.tool = tool
        self._let_go()
        self.tool_changed.emit()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if watched is not self.canvas:
            if kind == QEvent.Type.Show:  # The ruler was chosen.
                self.take_tool("")
        elif kind == QEvent.Type.FocusOut:
            self._is_space_held = False
        elif self.document is not None and kind in _KEY_EVENTS:
            return self._on_key(event)
        elif self.tool and kind in _MOUSE_EVENTS:
            return self._on_mouse(event)
        return super().eventFilter(watched, event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.notebook is None or self.document is None:
            return
        lesson, to_canvas = self.notebook.lesson, self.to_canvas()
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._still_picture(lesson, to_canvas))
            if drawing := self._in_hand():
                _paint(painter, lesson, [drawing], to_canvas)

    def _still_picture(self, lesson: Lesson, to_canvas: QTransform) -> QPixmap:
        """Kept, so that a stroke follows the pointer however many others there are."""
        ratio = self.devicePixelRatioF()
        key = (lesson, to_canvas, self._held, self.size() * ratio)
        if key != self._still[0]:
            picture = QPixmap(self.size() * ratio)
            picture.setDevicePixelRatio(ratio)
            picture.fill(Qt.GlobalColor.transparent)
            with QPainter(picture) as painter:
                _paint(painter, lesson, _without(lesson.drawings, self._held), to_canvas)
            self._still = key, picture
        return self._still[1]

    def _on_key(self, event: QEvent) -> bool:
        assert self.notebook is not None
        if event.key() == Qt.Key.Key_Space and not event.isAutoRepeat():
            self._is_space_held = event.type() != QEvent.Type.KeyRelease
        if self.layer_has_tool:
            return False
        actions = {QKeySequence.StandardKey.Undo: self.notebook.undo, QKeySequence.StandardKey.Redo: self.notebook.redo}
        if self.tool:
            actions[QKeySequence.StandardKey.Cancel] = lambda: self.take_tool("")
        for keys, action in actions.items():
            if event.matches(keys):
                event.accept()
                if event.type() == QEvent.Type.KeyPress:
                    self._let_go()
                    action()
                return True
        return False

    def _on_mouse(self, event: QEvent) -> bool:
        assert self.document is not None
        assert self.notebook is not None
        point, is_left = slide_point(self.document, event.position()), event.button() == Qt.MouseButton.LeftButton
        if event.type() in PRESSES and is_left and not self._is_space_held:
            if self.layer_has_tool:  # It was chosen since.
                self.take_tool("")
                return False
            if self.tool in ("move", "erase"):
                self._held = drawing_at(self.notebook.lesson.drawings, point, _REACH_SCREEN_PX * self._screen_px())
                if self._held is None:
                    return False
        elif not self._trail:
            return False
        self._trail.append(point)
        if event.type() == QEvent.Type.MouseButtonRelease and is_left:
            lesson, drawing = self.notebook.lesson, self._in_hand()
            others, at = _without(lesson.drawings, self._held), self._held
            self._let_go()
            at = len(others) if at is None else at
            self.notebook.change(lesson.with_drawings(*others[:at], *([drawing] if drawing else []), *others[at:]))
        self.update()
        return True

    def _in_hand(self) -> Drawing | None:
        """What a release would leave on the slide."""
        if not self._trail or self.notebook is None or self.tool == "erase":
            return None
        if self._held is not None:
            (x, y), (now_x, now_y) = self._trail[0], self._trail[-1]
            held = self.notebook.lesson.drawings[self._held]
            is_click = math.dist((x, y), (now_x, now_y)) < CLICK_SCREEN_PX * self._screen_px()
            return held if is_click else held.moved(now_x - x, now_y - y)
        line = shapely.LineString([self._trail[0], *self._trail]).simplify(self._screen_px() / 2)
        points = tuple((round(x, 1), round(y, 1)) for x, y in line.coords)
        return Drawing(owner=self.owner, kind="region" if self.tool == "region" else "stroke", points=points)

    def _let_go(self) -> None:
        self._trail, self._held = [], None
        self.update()

    def _screen_px(self) -> float:
        assert self.document is not None
        return screen_px(self.document)


def drawing_at(drawings: Sequence[Drawing], point: Point, reach: float) -> int | None:
    """The one whose line is nearest, within reach; or else the smallest region around the point."""
    place = shapely.Point(point)
    distances = [(each.line().distance(place), at) for at, each in enumerate(drawings)]
    if distances and min(distances)[0] <= reach:
        return min(distances)[1]
    insides = [each.inside() for each in drawings]
    around = [(inside.area, at) for at, inside in enumerate(insides) if inside.intersects(place)]
    return min(around)[1] if around else None


def _without(drawings: Sequence[Drawing], index: int | None) -> list[Drawing]:
    return [each for at, each in enumerate(drawings) if at != index]


def _paint(painter: QPainter, lesson: Lesson, drawings: Sequence[Drawing], to_canvas: QTransform) -> None:
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    view = QRectF(painter.viewport())
    for drawing in drawings:
        line = to_canvas.map(QPolygonF([QPointF(*point) for point in drawing.points]))
        box, path = line.boundingRect(), QPainterPath()
        if not box.adjusted(-5, -5, 5, 5).intersects(view):
            continue
        colour = QColor(lesson.classes[drawing.owner].colour)
        if max(box.width(), box.height()) < CLICK_SCREEN_PX:
            path.addEllipse(box.center(), 2, 2)
        else:
            path.addPolygon(line)
        if drawing.kind == "region":
            path.closeSubpath()
            path.setFillRule(Qt.FillRule.WindingFill)
            painter.fillPath(path, QColor(colour.red(), colour.green(), colour.blue(), _FILL_ALPHA))
        outline(painter, path, colour)
