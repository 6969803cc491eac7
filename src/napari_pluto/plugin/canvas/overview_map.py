"""A thumbnail of the slide, which shows where the view is and moves it."""

from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

from napari_pluto.arrays import Pixels
from napari_pluto.geometry import whole_box
from napari_pluto.plugin.app.document import Document
from napari_pluto.plugin.canvas.places import centre_on
from napari_pluto.plugin.widgets import image_of
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part

_LONGEST_SIDE = 160
_SHORTEST_SIDE = 24
_SMALLEST_RECTANGLE = 6
_RECTANGLE_PENS = (("white", 4), ("#d40000", 2))
"""The white edge shows on dark tissue, and the red one on glass."""


class OverviewMap(Part, QWidget):
    def __init__(self, canvas: QWidget) -> None:
        super().__init__(canvas)
        self.thumbnail: QImage | None = None
        self._document: Document | None = None
        self._reading = Background(self, is_quiet=True)
        self._reading.finished.connect(self._keep)
        self.setAttribute(Qt.WidgetAttribute.WA_NoMousePropagation)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip("Click or drag to move the view.")

    def set_document(self, document: Document | None) -> None:
        self._document, self.thumbnail = document, None
        self._reading.drop()
        if document is None:
            return
        slide = document.slide
        whole = whole_box(slide)
        fitted = whole.scaled(*[_LONGEST_SIDE / max(whole)] * 2)
        self.setFixedSize(*(max(_SHORTEST_SIDE, round(side)) for side in fitted[2:]))
        width, height = (max(1, round(side * self.devicePixelRatioF())) for side in fitted[2:])
        self._reading.start(lambda _: slide.read_resized(whole, width, height))
        self.update()

    def view_rectangle(self) -> QRectF:
        """The view's rectangle on the map. It is clipped to the map, and never too small to see."""
        assert self._document is not None
        slide = self._document.slide
        view = self._document.view().scaled(self.width() / slide.width, self.height() / slide.height)
        rectangle = QRectF(0, 0, max(view.width, _SMALLEST_RECTANGLE), max(view.height, _SMALLEST_RECTANGLE))
        rectangle.moveCenter(QPointF(*view.centre))
        return rectangle.intersected(QRectF(self.rect()))

    def shows_more_than_view(self) -> bool:
        """If not, it would only hide the tissue."""
        if self._document is None:
            return False
        seen = self.view_rectangle()
        return seen.width() < self.width() - 1 or seen.height() < self.height() - 1

    def release(self) -> None:
        self._document = None
        self.hide()
        self.deleteLater()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._document is None:
            return
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor("lightgray"))
            if self.thumbnail is not None:
                painter.drawImage(self.rect(), self.thumbnail)
            painter.setPen(QColor("black"))
            painter.drawRect(self.rect().adjusted(0, 0, -1, -1))
            rectangle = self.view_rectangle()
            for colour, width in _RECTANGLE_PENS:
                painter.setPen(QPen(QColor(colour), width))
                painter.drawRect(rectangle)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._document is not None and event.buttons() & Qt.MouseButton.LeftButton:
            slide, place = self._document.slide, event.position()
            x, y = (min(max(share, 0), 1) for share in (place.x() / self.width(), place.y() / self.height()))
            centre_on(self._document, (x * slide.width, y * slide.height))

    def _keep(self, pixels: Pixels) -> None:
        self.thumbnail = image_of(pixels)
        self.update()
