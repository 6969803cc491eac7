"""The mouse on the slide: clicks and drags in level-0 pixels, and which of them napari is left to pan with."""

from typing import Literal

import napari
import numpy as np
import shapely
from qtpy.QtCore import QEvent, QObject, QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QCursor, QPainter, QPainterPath, QPen, QPixmap, QTransform

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.plugin.canvas.overlay import CanvasOverlay, caption, line_through, path_of, stroke
from napari_pluto.plugin.canvas.places import Point, slide_point
from napari_pluto.plugin.widgets import WARNING_COLOUR
from napari_pluto.storage.annotations.regions import merge_regions

Gesture = Literal["", "watch", "click", "loop", "line", "box", "brush"]
"""watch: clicks are noticed, and nothing is kept from napari or from other tools.
click: drags still pan, but with Shift they draw a loop.
loop, line and box: drags draw, unless Space is held.
brush: napari's Labels layer paints, and the tool only hears of each press.
"""
CLICK_SCREEN_PX = 4
"""A press that moves less than this is a click."""
BRUSH_WIDTHS = 4, 120
"""In screen pixels, so that zooming in makes a brush finer."""
_DRAWING = ("loop", "line", "box")
_PRESSES = (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonDblClick)
_MOUSE_EVENTS = (*_PRESSES, QEvent.Type.MouseMove, QEvent.Type.MouseButtonRelease)
_HINT_MARGIN, _SCALE_BAR_ROOM = 10, 130


class CanvasTool(CanvasOverlay):
    """A tool works while it lies over a slide and has a gesture. Only one tool of a canvas is active at a time."""

    pressed = Signal(object)
    """The level-0 point of any press of the left button, before napari hears of it."""
    clicked = Signal(float, float)
    """The level-0 x and y of a click."""
    traced = Signal(object)
    """(N, 2): the level-0 points of a drag, or the one point of a click."""
    dropped = Signal()
    """The user has left the tool, by pressing Esc or by choosing another."""

    def __init__(self, viewer: napari.Viewer, gesture: Gesture = "") -> None:
        self.gesture = gesture
        self.trail: list[Point] = []
        """Where the pointer has been during the drag that is being drawn."""
        self.is_shifted = False
        """Whether Shift was held at the last press."""
        self._hint, self._is_complaint = "", False
        self._press: QPointF | None = None
        self._has_moved = self._is_space_held = False
        super().__init__(viewer)

    @property
    def is_active(self) -> bool:
        return self.gesture not in ("", "watch")

    @property
    def layer_has_tool(self) -> bool:
        """Whether drags are meant for one of napari's own tools."""
        layer = self.viewer.layers.selection.active
        return layer is not None and layer.mode != "pan_zoom"

    def set_gesture(self, gesture: Gesture, cursor: QCursor | Qt.CursorShape = Qt.CursorShape.CrossCursor) -> None:
        """Activate the tool with this gesture, or with "" deactivate it."""
        was_active = self.is_active
        if gesture not in ("", "watch"):
            for other in self.canvas.findChildren(CanvasTool):
                if other is not self and other.is_active:
                    other.drop()
            self.canvas.installEventFilter(self)  # Installing it again puts it before the ruler.
            self.canvas.setFocus()
        self.gesture = gesture
        if gesture in ("click", *_DRAWING) and self.layer_has_tool:
            self.viewer.layers.selection.active.mode = "pan_zoom"
        if self.is_active and gesture != "brush":
            self.canvas.setCursor(cursor)
        elif was_active and not self.layer_has_tool:
            self.canvas.unsetCursor()
        self.cancel_drag()

    def drop(self) -> None:
        self.set_gesture("")
        self.dropped.emit()

    def cancel_drag(self) -> None:
        """Forget the drag that is being drawn."""
        self.trail, self._press = [], None
        self.point_at(None)
        self.update()

    def show_hint(self, text: str, is_error: bool = False) -> None:
        """Show a hint in the canvas's corner, since the user is looking at the slide and not at the panel."""
        self._hint, self._is_complaint = text, is_error
        self.update()

    def takes_press(self, point: Point) -> bool:
        """A subclass may refuse a press, which napari then pans with."""
        return True

    def draws_from(self, point: Point) -> bool:
        """Whether a drag from this press draws a trail. If not, it pans, and only a click is noticed."""
        return self.gesture in _DRAWING or (self.gesture == "click" and self.is_shifted)

    def point_at(self, point: Point | None) -> None:
        """A subclass may show what a click at this point would act on."""

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        if self.trail:
            self.paint_trail(painter, to_canvas)
        if self._hint:
            room = self.rect().adjusted(_HINT_MARGIN, 0, -_SCALE_BAR_ROOM, -_HINT_MARGIN)
            flags = Qt.AlignmentFlag.AlignBottom.value | Qt.TextFlag.TextWordWrap.value
            caption(painter, room, flags, self._hint, QColor(WARNING_COLOUR if self._is_complaint else "white"))

    def paint_trail(self, painter: QPainter, to_canvas: QTransform) -> None:
        (left, top), (right, bottom) = self.trail[0], self.trail[-1]
        path = path_of(shapely.box(left, top, right, bottom)) if self.gesture == "box" else line_through(self.trail)
        if self.gesture != "line":
            path.closeSubpath()
        stroke(painter, to_canvas.map(path), QColor("white"))

    def paint_brushed(self, painter: QPainter, to_canvas: QTransform, colour: QColor, width: int) -> None:
        """Paint the trail as a round brush leaves it."""
        pen = QPen(colour, width, cap=Qt.PenCapStyle.RoundCap, join=Qt.PenJoinStyle.RoundJoin)
        painter.strokePath(to_canvas.map(line_through([self.trail[0], *self.trail])), pen)

    def release(self) -> None:
        self.set_gesture("")
        super().release()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if kind in (QEvent.Type.FocusOut, QEvent.Type.Leave):
            self._is_space_held &= kind == QEvent.Type.Leave
            self.point_at(None)
        elif kind in (QEvent.Type.KeyPress, QEvent.Type.KeyRelease):
            if event.key() == Qt.Key.Key_Space and not event.isAutoRepeat():
                self._is_space_held = kind == QEvent.Type.KeyPress
            elif event.key() == Qt.Key.Key_Escape and kind == QEvent.Type.KeyPress and self.is_active:
                self.drop()
                return True
        elif kind in _MOUSE_EVENTS and self.gesture and self.document is not None:
            return self._on_mouse(event, slide_point(self.document, event.position()))
        return super().eventFilter(watched, event)

    def _on_mouse(self, event: QEvent, point: Point) -> bool:
        """Returns whether the event is kept from napari."""
        is_left = event.button() == Qt.MouseButton.LeftButton
        if event.type() in _PRESSES and is_left and not self._is_space_held:
            return self._on_press(event, point)
        if self._press is None:
            self.point_at(point if self.gesture == "click" and not event.buttons() else None)
            return False
        self._has_moved |= (event.position() - self._press).manhattanLength() > CLICK_SCREEN_PX
        is_drawing = bool(self.trail)
        if is_drawing:
            self.trail.append(point)
            self.update()
        if event.type() == QEvent.Type.MouseButtonRelease and is_left:
            trail = self.trail if self._has_moved else [point]
            self.cancel_drag()
            if len(trail) == 1:
                self.clicked.emit(*point)
            if trail:
                self.traced.emit(np.array(trail))
        return is_drawing

    def _on_press(self, event: QEvent, point: Point) -> bool:
        self.pressed.emit(point)
        if self.gesture == "brush":
            return False
        if self.layer_has_tool:  # One of napari's tools was chosen after this one.
            if self.is_active:
                self.drop()
        elif self.gesture in ("watch", "click", "box") and event.type() == QEvent.Type.MouseButtonDblClick:
            return self.is_active  # A second click would delete a neighbour, and napari would zoom.
        elif self.takes_press(point):
            self._press, self._has_moved = event.position(), False
            self.is_shifted = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            if self.draws_from(point):
                self.trail = [point]
        return bool(self.trail)


def ring_cursor(width: int) -> QCursor:
    """The cursor of a brush that is this many screen pixels wide."""
    ring, picture = QPainterPath(), QPixmap(width + 4, width + 4)
    ring.addEllipse(QRectF(2, 2, width, width))
    picture.fill(Qt.GlobalColor.transparent)
    with QPainter(picture) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        stroke(painter, ring, QColor("white"), 1.5)
    return QCursor(picture)


def loop_of(trail: Floats, advice: str) -> shapely.Geometry:
    """Return the area inside a trail. If there is none, raise a `PlutoError` with `advice`."""
    if len(trail) < 3 or not (loop := merge_regions([shapely.Polygon(trail)])).area:
        raise PlutoError(advice)
    return loop
