"""A clear widget over the canvas, to paint on in a slide's level-0 pixels."""

from collections.abc import Callable, Iterable, Sequence

import napari
import shapely
from qtpy.QtCore import QEvent, QObject, QPointF, QRect, Qt
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPaintEvent, QPen, QPixmap, QPolygonF, QTransform
from qtpy.QtWidgets import QWidget

from napari_pluto.figures.shapes import Outline
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.places import Point, canvas_place
from napari_pluto.plugin.compat.window import canvas_widget
from napari_pluto.plugin.widgets.tab import Part


class CanvasOverlay(Part, QWidget):
    """It is not a layer, so painting on it does not redraw the slide, and its drawings never count as regions.

    Its parent is the canvas, so the part that makes one must `own` it.
    """

    def __init__(self, viewer: napari.Viewer) -> None:
        self.viewer, self.canvas = viewer, canvas_widget(viewer)
        super().__init__(self.canvas)
        self.document: Document | None = None
        self._cached: tuple[object, QPixmap] = None, QPixmap()
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.hide()
        self.lower()
        self.canvas.installEventFilter(self)
        self.listen(viewer.scene.camera.events, lambda _: self.update())

    def lay_over(self, document: Document | None) -> None:
        """Show the overlay on this slide, or with None hide it."""
        if document is not None or self.document is not None:
            self.document = document
            self.resize(self.canvas.size())
            self.setVisible(document is not None)
            self.update()

    def paint(self, painter: QPainter, to_canvas: QTransform) -> None:
        """Draw in the canvas's pixels. `to_canvas` maps level-0 pixels to them."""

    def outlines(self) -> Sequence[Outline]:
        """What of this belongs in a figure."""
        return ()

    def paint_cached(
        self, painter: QPainter, to_canvas: QTransform, paint: Callable[[QPainter, QTransform], None], state: object
    ) -> None:
        """Call `paint` only if the view or `state` has changed, so that a stroke over it keeps up with the pointer."""
        ratio = self.devicePixelRatioF()
        if (key := (state, to_canvas, self.size() * ratio)) != self._cached[0]:
            picture = QPixmap(self.size() * ratio)
            picture.setDevicePixelRatio(ratio)
            picture.fill(Qt.GlobalColor.transparent)
            with QPainter(picture) as on_picture:
                on_picture.setRenderHint(QPainter.RenderHint.Antialiasing)
                paint(on_picture, to_canvas)
            self._cached = key, picture
        painter.drawPixmap(0, 0, self._cached[1])

    def release(self) -> None:
        self.lay_over(None)
        self.canvas.removeEventFilter(self)
        self.deleteLater()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.resize(self.canvas.size())
        return False

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.document is not None:
            origin, right, down = (canvas_place(self.document, point) for point in ((0, 0), (1, 0), (0, 1)))
            right, down = right - origin, down - origin
            with QPainter(self) as painter:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                self.paint(painter, QTransform(right.x(), right.y(), down.x(), down.y(), origin.x(), origin.y()))


def path_of(area: shapely.Geometry) -> QPainterPath:
    path = QPainterPath()
    for ring in shapely.get_rings(shapely.get_parts(area)):
        path.addPolygon(QPolygonF([QPointF(x, y) for x, y in ring.coords]))
        path.closeSubpath()
    return path


def line_through(points: Iterable[Point]) -> QPainterPath:
    path = QPainterPath()
    path.addPolygon(QPolygonF([QPointF(*point) for point in points]))
    return path


def caption(painter: QPainter, room: QRect, flags: int, text: str, colour: QColor) -> None:
    """Draw text on a background of this colour."""
    place = painter.boundingRect(room, flags, text)
    painter.fillRect(place.adjusted(-4, -2, 4, 2), colour)
    painter.setPen(QColor("black" if colour.lightness() > 100 else "white"))
    painter.drawText(place, flags, text)


def stroke(
    painter: QPainter, path: QPainterPath, colour: QColor, width: float = 2, style: Qt.PenStyle = Qt.PenStyle.SolidLine
) -> None:
    """Draw a line with a dark rim, which shows on tissue, on glass and on a map of its own colour."""
    for pen in (QPen(QColor(0, 0, 0, 200), 1.75 * width), QPen(colour, width, style)):
        pen.setJoinStyle(Qt.PenJoinStyle.RoundJoin)
        pen.setCapStyle(Qt.PenCapStyle.RoundCap)
        painter.setPen(pen)
        painter.drawPath(path)  # Unlike strokePath, this clips dashes to the canvas before it lays them out.
