"""A histogram over a strip of the overlay's colours, with thresholds that can be dragged along it."""

from collections.abc import Sequence

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPalette, QPen
from qtpy.QtWidgets import QWidget

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.plugin.tabs.score.state import Selection

_BARS_HEIGHT, _STRIP_HEIGHT, _HANDLE_RADIUS = 42, 6, 7
_MARGIN = _HANDLE_RADIUS + 1


class LastCounts:
    """Keeps the last histogram, which a threshold does not change."""

    def __init__(self) -> None:
        self._key: object = None
        self._counts: Labels = np.zeros(0, int)

    def of(self, selection: Selection, name: str, edges: Floats) -> Labels:
        scorer, stains = selection.scoring.scorer, selection.scoring.stains
        if (key := (scorer, stains, selection.area_number, selection.score.type, name, edges.tobytes())) != self._key:
            values = scorer.table.values(name, stains)
            self._key, self._counts = key, scorer.histogram(values, edges, selection.area_number, selection.score.type)
        return self._counts


class Histogram(QWidget):
    dragged = Signal(int, float)
    """A threshold's number, and where to."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Labels = np.zeros(1, int)
        self.edges: Floats = np.array([0.0, 1.0])
        self.thresholds: Sequence[float] = ()
        self._colours: Pixels = np.zeros((1, 3), np.uint8)
        self._held: int | None = None
        self.setFixedHeight(_BARS_HEIGHT + _STRIP_HEIGHT + _HANDLE_RADIUS + self.fontMetrics().height())

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def show_bars(self, counts: Labels, edges: Floats, colours: Pixels, thresholds: Sequence[float] = ()) -> None:
        """`colours` are the bars'."""
        self.counts, self.edges, self._colours, self.thresholds = counts, edges, colours, thresholds
        self.setCursor(Qt.CursorShape.SizeHorCursor if thresholds else Qt.CursorShape.ArrowCursor)
        self.update()

    def place_of(self, value: float) -> float:
        return float(np.interp(value, self.edges[[0, -1]], [_MARGIN, self.width() - _MARGIN]))

    def paintEvent(self, event: QPaintEvent) -> None:
        ink, metrics = self.palette().color(QPalette.ColorRole.WindowText), self.fontMetrics()
        # Heights go by the square root, or the many negative cells would flatten all other bars.
        heights = np.sqrt(self.counts / max(1, self.counts.max())) * (_BARS_HEIGHT - 1)
        places = np.linspace(_MARGIN, self.width() - _MARGIN, len(self.edges)).round().tolist()
        with QPainter(self) as painter:
            for left, right, height, colour in zip(places, places[1:], heights, self._colours.tolist(), strict=False):
                painter.fillRect(QRectF(left, _BARS_HEIGHT - 1 - height, right - left, height), QColor(*colour))
                painter.fillRect(QRectF(left, _BARS_HEIGHT, right - left, _STRIP_HEIGHT), QColor(*colour))
            for tick in _ticks(self.edges[0], self.edges[-1]):
                text, x = f"{round(tick, 6) + 0:g}", self.place_of(tick)
                width, bottom = metrics.horizontalAdvance(text), _BARS_HEIGHT + _STRIP_HEIGHT
                painter.drawLine(QPointF(x, bottom), QPointF(x, bottom + 3))
                left = min(max(0, x - width / 2), self.width() - width)
                painter.drawText(QPointF(left, self.height() - metrics.descent()), text)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setBrush(QColor("white"))
            for threshold in self.thresholds:
                centre = QPointF(self.place_of(threshold), _BARS_HEIGHT + _STRIP_HEIGHT / 2)
                painter.setPen(QPen(ink, 1.5))
                painter.drawLine(QPointF(centre.x(), 0), centre)
                painter.setPen(QPen(QColor(40, 40, 40), 1.5))
                painter.drawEllipse(centre, _HANDLE_RADIUS, _HANDLE_RADIUS)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.thresholds and event.button() == Qt.MouseButton.LeftButton:
            # Where thresholds coincide, a press to their right takes the highest.
            places = [self.place_of(each) + number / 100 for number, each in enumerate(self.thresholds)]
            self._held = int(np.abs(np.subtract(places, event.position().x())).argmin())
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._held is not None:
            value = np.interp(event.position().x(), [_MARGIN, self.width() - _MARGIN], self.edges[[0, -1]])
            self.dragged.emit(self._held, float(value))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._held = None


def _ticks(low: float, high: float) -> Floats:
    """Up to seven round numbers."""
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10((high - low) / 7))
    step = steps[(high - low) / steps < 7].min(initial=steps[-1])
    return np.arange(np.ceil(low / step), np.floor(high / step + 1e-6) + 1) * step
