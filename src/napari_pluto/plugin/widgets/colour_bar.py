"""The scale of a heatmap's colours."""

from collections.abc import Sequence

import numpy as np
from qtpy.QtCore import QRect
from qtpy.QtGui import QColor, QImage, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_pluto.arrays import Pixels
from napari_pluto.figures.scales import Limits, scale_colours, scale_labels

_BAR_HEIGHT = 10


class ColourBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.labels: Sequence[str] = ()
        """The labels are spaced evenly, from the low end to the high one."""
        self._strip = QImage()
        self.setFixedHeight(_BAR_HEIGHT + self.fontMetrics().height() + 1)

    def show_scale(self, colormap: str, limits: Limits, ends: tuple[str, str] = ("", "")) -> None:
        """`ends` are words for what the low and the high end mean."""
        self.show_colours(scale_colours(colormap), scale_labels(limits, ends))

    def show_colours(self, colours: Pixels, labels: Sequence[str]) -> None:
        """`colours` is (N, 4), with opacities."""
        self._strip = QImage(colours.tobytes(), len(colours), 1, QImage.Format.Format_RGBA8888).copy()
        self.labels = labels
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        bar = QRect(0, 0, self.width(), _BAR_HEIGHT)
        with QPainter(self) as painter:
            painter.fillRect(bar, QColor("white"))  # The white of glass, as on the slide.
            painter.drawImage(bar, self._strip)
            for label, share in zip(self.labels, np.linspace(0, 1, len(self.labels)), strict=True):
                width = self.fontMetrics().horizontalAdvance(label)
                left = min(max(0, share * self.width() - width / 2), self.width() - width)
                painter.drawText(round(left), _BAR_HEIGHT + 1 + self.fontMetrics().ascent(), label)
