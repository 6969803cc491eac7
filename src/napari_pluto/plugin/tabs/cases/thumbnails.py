"""Small pictures of the cases that are in sight, read in a thread."""

from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path

from qtpy.QtCore import QObject, QSize, Qt, Signal
from qtpy.QtGui import QIcon, QPainter, QPixmap

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import whole_box
from napari_pluto.plugin.widgets import image_of, one_shot
from napari_pluto.plugin.widgets.background import Background
from napari_pluto.plugin.widgets.tab import Part
from napari_pluto.progress import QUIET, Progress
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.overview import needs_overview

SIZE = QSize(40, 32)
_DENSITY = 2
"""Pixels for each of the screen's points, so that a fine screen shows them sharp."""
_MOST_WAITING = 40
"""Rows that were scrolled past are given up."""
_AT_ONCE = 4


class Thumbnails(Part, QObject):
    changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._pictures: dict[Path, QIcon] = {}
        self._waiting: deque[Path] = deque(maxlen=_MOST_WAITING)
        self._blank = _framed(None)
        self.reading = Background(self, is_quiet=True)
        self.reading.finished.connect(self._take)
        self._start_timer = one_shot(self, 0, self._read_next)

    def get(self, path: Path) -> QIcon:
        """It is blank until it has been read."""
        if path not in self._pictures and path not in self._waiting:
            self._waiting.append(path)
            self._start_timer.start()
        return self._pictures.get(path, self._blank)

    def forget_blanks(self) -> None:
        """Their slides may have come back, or got an overview."""
        self._pictures = {path: each for path, each in self._pictures.items() if each is not self._blank}

    def _read_next(self) -> None:
        if self._waiting and not self.reading.is_running:
            paths = [self._waiting.popleft() for _ in range(min(_AT_ONCE, len(self._waiting)))]
            self._pictures |= dict.fromkeys(paths, self._blank)
            self.reading.start(partial(_read, paths))

    def _take(self, read: dict[Path, Pixels]) -> None:
        self._pictures |= {path: _framed(pixels) for path, pixels in read.items()}
        self._start_timer.start()
        self.changed.emit()


def _read(paths: list[Path], progress: Progress) -> dict[Path, Pixels]:
    read = {}
    for path in paths:
        progress.check()
        with suppress(PlutoError, OSError):  # Showing the slide says what is wrong.
            if not needs_overview(slide := open_slide(path, progress=QUIET)):
                size = QSize(slide.width, slide.height).scaled(SIZE * _DENSITY, Qt.AspectRatioMode.KeepAspectRatio)
                whole = whole_box(slide)
                read[path] = slide.read_resized(whole, max(1, size.width()), max(1, size.height()))
    return read


def _framed(pixels: Pixels | None) -> QIcon:
    """All have one size, so that the names line up."""
    frame = QPixmap(SIZE * _DENSITY)
    frame.fill(Qt.GlobalColor.transparent)
    if pixels is not None:
        painter, picture = QPainter(frame), image_of(pixels)
        painter.drawImage(frame.rect().center() - picture.rect().center(), picture)
        painter.end()
    frame.setDevicePixelRatio(_DENSITY)
    icon = QIcon(frame)
    icon.addPixmap(frame, QIcon.Mode.Selected)  # Qt would tint the stains.
    return icon
