"""Noticing clicks on the slide without taking them from napari, and marking the tile that was clicked."""

import napari
from qtpy.QtCore import QEvent, QObject, QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPainterPath, QPaintEvent

from napari_pluto.plugin.canvas_places import slide_point
from napari_pluto.plugin.explore_sheet import CLICK_SCREEN_PX, Sheet, outline
from napari_pluto.results.tiles import Raster

_LEAST_SCREEN_PX = 12


class Marker(Sheet):
    clicked = Signal(float, float)
    """Level-0 x and y."""

    def __init__(self, viewer: napari.Viewer) -> None:
        self.cell: QRectF | None = None
        self._press: QPointF | None = None
        super().__init__(viewer)

    def mark(self, raster: Raster, x: float, y: float) -> int | None:
        """Returns the tile at a point. If there is none, the mark stays where it was."""
        if (cell := raster.cell_at(x, y)) is None:
            return None
        row, column = cell
        self.cell = QRectF(raster.left + column * raster.step, raster.top + row * raster.step, raster.step, raster.step)
        self.update()
        return int(raster.index[row, column])

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if kind == QEvent.Type.MouseButtonPress:
            is_ours = event.button() == Qt.MouseButton.LeftButton and not self.layer_has_tool
            self._press = event.position() if is_ours else None
        elif kind in (QEvent.Type.MouseMove, QEvent.Type.MouseButtonRelease) and self._press is not None:
            if (event.position() - self._press).manhattanLength() > CLICK_SCREEN_PX:
                self._press = None
            elif kind == QEvent.Type.MouseButtonRelease:
                place, self._press = self._press, None
                if self.document is not None:
                    self.clicked.emit(*slide_point(self.document, place))
        return super().eventFilter(watched, event)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.cell is not None and self.document is not None:
            box, path = self.to_canvas().mapRect(self.cell), QPainterPath()
            margin = max(0, _LEAST_SCREEN_PX - box.width()) / 2
            path.addRect(box.adjusted(-margin, -margin, margin, margin))
            with QPainter(self) as painter:
                outline(painter, path, QColor("white"))
