"""A job's pictures: a thumbnail in the panel, and all of them large in a window."""

from pathlib import Path

from qtpy.QtCore import QRect, Qt, Signal
from qtpy.QtGui import QImage, QMouseEvent, QPainter, QPaintEvent, QPixmap
from qtpy.QtWidgets import QDialog, QTabBar, QVBoxLayout, QWidget
from superqt.utils import signals_blocked

from napari_pluto.plugin.widgets import narrow_combo, plain_title, row

Pictures = dict[str, dict[str, Path]]
"""Each picture's views, by their names."""
_GAP_PX = 4
_WINDOW_SHARE = 0.9
"""The most of the screen's width and height that the window takes at first."""


class PictureRow(QWidget):
    """A picture's views side by side, each under its name and as large as fits."""

    clicked = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.views: dict[str, QPixmap] = {}

    def show_views(self, files: dict[str, Path]) -> None:
        # QPixmap caches a file by its size and second, so it would miss a quick replacement.
        self.views = {name: QPixmap.fromImage(QImage(str(path))) for name, path in files.items()}
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.clicked.emit()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, line = QPainter(self), self.fontMetrics().height() + 2
        pitch = (self.width() + _GAP_PX) // max(1, len(self.views))
        ratio, width = self.devicePixelRatioF(), pitch - _GAP_PX
        for place, (name, view) in enumerate(self.views.items()):
            caption = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, width)
            painter.drawText(QRect(place * pitch, 0, width, line), Qt.AlignmentFlag.AlignCenter, caption)
            if not view.isNull():
                room = round(width * ratio), round((self.height() - line) * ratio)
                fitted = view.scaled(
                    *room, Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
                )
                fitted.setDevicePixelRatio(ratio)
                painter.drawPixmap(place * pitch + round(width - fitted.width() / ratio) // 2, line, fitted)


class PictureWindow(QDialog):
    """A window with a tab for each view, so that switching tabs shows what differs."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowFlag(Qt.WindowType.WindowMaximizeButtonHint)
        self._pictures: Pictures = {}
        self.titles, self.tabs, self.views = narrow_combo(), QTabBar(), PictureRow()
        self.tabs.setDrawBase(False)
        column = QVBoxLayout(self)
        column.addWidget(row(self.titles, self.tabs, stretch=self.titles))
        column.addWidget(self.views, stretch=1)
        self.titles.currentIndexChanged.connect(self._show_tabs)
        self.tabs.currentChanged.connect(self._show_views)

    def show_pictures(self, pictures: Pictures) -> None:
        self._pictures, title = dict(pictures), self.titles.currentText()
        with signals_blocked(self.titles):
            self.titles.clear()
            self.titles.addItems([*pictures])
            self.titles.setCurrentText(title)
        self._show_tabs()

    def fit_height(self) -> None:
        """Fit the window's height to the pictures, unless the user may have sized it."""
        if not self.testAttribute(Qt.WidgetAttribute.WA_Resized):
            room, views = self.screen().availableSize() * _WINDOW_SHARE, self.views.views.values()
            tallness = max((view.height() / view.width() / len(views) for view in views if view.width()), default=0)
            height = round(room.width() * tallness) + self.sizeHint().height() + self.fontMetrics().height()
            self.resize(room.width(), min(room.height(), height))

    def _show_tabs(self) -> None:
        names, place = [*self._pictures.get(self.titles.currentText(), ())], self.tabs.currentIndex()
        with signals_blocked(self.tabs):
            while self.tabs.count():
                self.tabs.removeTab(0)
            for name in ("Side by side", *names) if len(names) > 1 else ():
                self.tabs.addTab(plain_title(name))
            self.tabs.setCurrentIndex(place)
        self._show_views()

    def _show_views(self) -> None:
        views, place = [*self._pictures.get(self.titles.currentText(), {}).items()], self.tabs.currentIndex()
        self.views.show_views(dict(views[place - 1 : place] if place > 0 else views))
