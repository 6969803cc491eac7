"""The heat map's scale."""

import numpy as np
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QLinearGradient, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_pluto.plugin import palette

_BAR_HEIGHT = 8
_TICKS = (0, 0.25, 0.5, 0.75, 1)


class DensityLegend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(_BAR_HEIGHT + self.fontMetrics().height() + 2)
        self.setToolTip("Nuclei per mm². Zoom in to see each nucleus.")

    def paintEvent(self, event: QPaintEvent) -> None:
        width, shares = self.width(), np.linspace(0, 1, 17)
        gradient = QLinearGradient(0, 0, width, 0)
        for share, colour in zip(shares, palette.heat_colours(shares).tolist(), strict=True):
            gradient.setColorAt(share, QColor.fromRgbF(*colour))
        painter = QPainter(self)
        # Over the white of glass, as on the slide.
        for brush in (QColor("white"), gradient):
            painter.fillRect(QRectF(0, 0, width, _BAR_HEIGHT), brush)
        for share in _TICKS:
            text = f"{share**2 * palette.DENSEST_PER_MM2 / 1000:g}k" if share else "0"
            text_width = self.fontMetrics().horizontalAdvance(text)
            left = min(max(0, share * width - text_width / 2), width - text_width)
            place = QRectF(left, _BAR_HEIGHT, text_width, self.height() - _BAR_HEIGHT)
            painter.drawText(place, Qt.AlignmentFlag.AlignCenter, text)
        painter.end()
