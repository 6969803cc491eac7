"""The tiles that speak most for and against a class."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from qtpy.QtCore import QSize, Qt, Signal
from qtpy.QtGui import QIcon, QPixmap
from qtpy.QtWidgets import QGridLayout, QLabel, QToolButton, QWidget

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.geometry import Box
from napari_pluto.plugin.widgets import image_of, set_blocker
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import Progress
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.tiles import Tiles

COUNT = 5
_SIDE = 40
_EDGES = {"For": "#f05000", "Against": "#2080f0"}


@dataclass(frozen=True, eq=False)
class Thumbnail:
    tile: int
    value: float
    pixels: Pixels


class Gallery(Part, QWidget):
    picked = Signal(int)
    """Gives the number of the tile that was clicked."""

    def __init__(self) -> None:
        super().__init__()
        self.thumbnails: list[list[Thumbnail]] = [[], []]
        """The thumbnails that speak for the class, and then those against it."""
        self.buttons = [[QToolButton() for _ in range(COUNT)] for _ in _EDGES]
        self._labels = {name: QLabel(name) for name in _EDGES}
        self.reading = Background(self)
        self.reading.finished.connect(self._show)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(2)
        grid.setColumnStretch(0, 1)
        for line, (name, colour) in enumerate(_EDGES.items()):
            grid.addWidget(self._labels[name], line, 0)
            for place, button in enumerate(self.buttons[line]):
                button.setStyleSheet(
                    f"QToolButton {{ padding: 0; border: 1px solid {colour}; border-radius: 0; }}"
                    "QToolButton:disabled { border-color: transparent; }"
                )
                button.setFixedSize(_SIDE + 2, _SIDE + 2)
                button.setIconSize(QSize(_SIDE, _SIDE))
                button.setCursor(Qt.CursorShape.PointingHandCursor)
                button.clicked.connect(partial(self._pick, line, place))
                grid.addWidget(button, line, 1 + place)

    def show_strongest(self, slide: Slide, tiles: Tiles, values: Floats) -> None:
        self.clear()
        self.reading.start(partial(_read, slide, tiles, values, round(_SIDE * self.devicePixelRatioF())))

    def clear(self) -> None:
        self.reading.drop()
        self._show([[], []])

    def _pick(self, line: int, place: int) -> None:
        self.picked.emit(self.thumbnails[line][place].tile)

    def _show(self, thumbnails: list[list[Thumbnail]]) -> None:
        self.thumbnails = thumbnails
        for (name, label), found in zip(self._labels.items(), thumbnails, strict=True):
            label.setText(f"{name}: none" if any(thumbnails) and not found else name)
        for buttons, found in zip(self.buttons, thumbnails, strict=True):
            for place, button in enumerate(buttons):
                thumbnail = found[place] if place < len(found) else None
                button.setIcon(QIcon(QPixmap.fromImage(image_of(thumbnail.pixels))) if thumbnail else QIcon())
                hint = f"{thumbnail.value:+.3g}. Click to go there." if thumbnail else ""
                set_blocker(button, "" if thumbnail else "No more tiles speak this way.", hint)


def strongest(tiles: Tiles, values: Floats, count: int) -> list[int]:
    """The tiles with the highest values above zero, in order, skipping any that overlaps a stronger one."""
    left, (x, y) = values.copy(), tiles.corners.T
    chosen: list[int] = []
    while len(chosen) < count and left[best := int(left.argmax())] > 0:
        chosen.append(best)
        # The slack keeps neighbours that only touch.
        left[np.maximum(np.abs(x - x[best]), np.abs(y - y[best])) < 0.999 * tiles.side] = 0
    return chosen


def _read(slide: Slide, tiles: Tiles, values: Floats, side: int, progress: Progress) -> list[list[Thumbnail]]:
    def thumbnail(tile: int) -> Thumbnail:
        progress.check()
        x, y = tiles.corners[tile].tolist()
        return Thumbnail(
            tile, float(values[tile]), slide.read_resized(Box(x, y, x + tiles.side, y + tiles.side), side, side)
        )

    return [[thumbnail(tile) for tile in strongest(tiles, sign * values, COUNT)] for sign in (1, -1)]
