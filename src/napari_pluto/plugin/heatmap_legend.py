"""What a heatmap's colours mean."""

import math
from collections.abc import Sequence

import numpy as np
from napari.utils.colormaps import Colormap
from numpy.typing import ArrayLike
from qtpy.QtCore import QRect, Qt, Signal
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_pluto.plugin.heatmap_colours import Limits, scale_colours

_BAR_HEIGHT = 10
_SWATCH = 11
_GAP = 4
_LEFT, _CENTRE, _RIGHT = Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignHCenter, Qt.AlignmentFlag.AlignRight


def area_text(mm2: float) -> str:
    """Without the unit."""
    return f"{mm2:,.0f}" if mm2 >= 100 else np.format_float_positional(mm2, 3 if mm2 >= 1 else 2, False, False, "-")


def scale_labels(limits: Limits, ends: tuple[str, str]) -> tuple[str, str, str]:
    low, high = limits
    return f"{low:.2g} {ends[0]}".strip(), f"{(low + high) / 2:.2g}", f"{ends[1]} {high:.2g}".strip()


class Legend(QWidget):
    """Each class's colour, name and area. Many classes take two columns."""

    picked = Signal(int)
    """A class was clicked."""

    def __init__(self, most_in_one_column: int = 4) -> None:
        super().__init__()
        self._most_in_one_column = most_in_one_column
        self.entries: list[tuple[str, QColor | None, str]] = []
        self.setFixedHeight(0)

    def show_classes(self, names: Sequence[str], colours: ArrayLike, areas_mm2: ArrayLike) -> None:
        """`colours` is (C, 3), from 0 to 255."""
        self.show_figures(names, colours, [f"{area_text(area)} mm²" for area in np.asarray(areas_mm2, float)])

    def show_figures(self, names: Sequence[str], colours: ArrayLike | None, figures: Sequence[str]) -> None:
        swatches = [None] * len(names) if colours is None else [QColor(*rgb) for rgb in np.asarray(colours).tolist()]
        self.entries = list(zip(names, swatches, figures, strict=True))
        self.setFixedHeight(self._rows() * self.fontMetrics().height())
        self.setAccessibleDescription(", ".join(f"{name} {figure}" for name, _, figure in self.entries))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        metrics = self.fontMetrics()
        with QPainter(self) as painter:
            for number, (name, colour, figure) in enumerate(self.entries):
                place = self._place(number)
                if colour is not None:
                    swatch = QRect(place.left(), place.center().y() - _SWATCH // 2, _SWATCH, _SWATCH)
                    painter.fillRect(swatch, colour)
                    painter.drawRect(swatch)
                    place.setLeft(swatch.right() + _GAP + 1)
                room = place.width() - metrics.horizontalAdvance(figure) - _GAP
                painter.drawText(place, _LEFT, metrics.elidedText(name, Qt.TextElideMode.ElideRight, room))
                painter.drawText(place, _RIGHT, figure)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for number in range(len(self.entries)):
            if self._place(number).contains(event.position().toPoint()):
                return self.picked.emit(number)

    def _columns(self) -> int:
        return 1 if len(self.entries) <= self._most_in_one_column else 2

    def _rows(self) -> int:
        return math.ceil(len(self.entries) / self._columns())

    def _place(self, number: int) -> QRect:
        column, row = divmod(number, self._rows())
        step, height = (self.width() + 2 * _GAP) // self._columns(), self.fontMetrics().height()
        return QRect(column * step, row * height, step - 2 * _GAP, height)


class ColourBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.labels = ("", "", "")
        self._strip = QImage()
        self.setFixedHeight(_BAR_HEIGHT + self.fontMetrics().height() + 1)

    def show_scale(self, colormap: str | Colormap, limits: Limits, ends: tuple[str, str] = ("", "")) -> None:
        """`ends` are words for what the low and the high end mean."""
        colours = scale_colours(colormap)
        self._strip = QImage(colours.tobytes(), len(colours), 1, QImage.Format.Format_RGBA8888).copy()
        self.labels = scale_labels(limits, ends)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        bar = QRect(0, 0, self.width(), _BAR_HEIGHT)
        with QPainter(self) as painter:
            painter.fillRect(bar, QColor("white"))  # The white of glass, as on the slide.
            painter.drawImage(bar, self._strip)
            for label, side in zip(self.labels, (_LEFT, _CENTRE, _RIGHT), strict=True):
                painter.drawText(self.rect().adjusted(0, _BAR_HEIGHT + 1, 0, 0), side, label)
