"""The widgets that the tabs share. The smallest are here, and the others have a module each."""

import html
import time
from collections.abc import Callable, Sequence
from itertools import zip_longest

from qtpy.QtCore import QEvent, QObject, Qt, QTimer, Signal
from qtpy.QtGui import QAction, QImage
from qtpy.QtWidgets import (
    QComboBox,
    QFormLayout,
    QGroupBox,
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QToolTip,
    QVBoxLayout,
    QWidget,
)

from napari_pluto.arrays import Pixels

WAIT = "Wait for the running job, or cancel it."
WAIT_FOR_EXPORT = "Wait for the running export."
MAIN_BUTTON = "font-weight: bold; padding: 8px 2px;"
NOTICE_STYLE = "QLabel { border-left: 3px solid #e69f00; padding-left: 3px; }"
WARNING_COLOUR = "#ffd24d"
_BUSY_FRAME_SECONDS = 0.5
_ANIMATION_FRAME = 213
"""QEvent::StyleAnimationUpdate, which PyQt does not name."""


class PlainLabel(QLabel):
    """A label that wraps, and never reads its text as markup."""

    def __init__(self, text: str = "") -> None:
        super().__init__(text)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        # A long path must not widen the dock.
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.setWordWrap(True)  # This comes last, because it changes the size policy.


class Note(PlainLabel):
    """A label that takes no room while it is empty."""

    def __init__(self) -> None:
        super().__init__()
        self.hide()

    def setText(self, text: str) -> None:
        super().setText(text)
        self.setVisible(bool(text))


def narrow_combo(combo: QComboBox | None = None) -> QComboBox:
    """A new combo box, or the given one, whose long items do not widen the dock."""
    combo = QComboBox() if combo is None else combo
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(8)
    return combo


def image_of(pixels: Pixels) -> QImage:
    height, width = pixels.shape[:2]
    return QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()


def one_shot(parent: QObject, milliseconds: int, action: Callable[[], None]) -> QTimer:
    """A timer that acts once however often it is started, and dies with its parent."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.timeout.connect(action)
    return timer


def row(*widgets: QWidget, stretch: QWidget | Sequence[int] = (), spacing: int = -1) -> QWidget:
    """`stretch` is the widget that takes the spare width, or each widget's share of it."""
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    shares = [each is stretch for each in widgets] if isinstance(stretch, QWidget) else stretch
    for widget, share in zip_longest(widgets, shares, fillvalue=0):
        layout.addWidget(widget, share)
    return holder


def column_layout(holder: QWidget, *widgets: QWidget, spacing: int = 4) -> QWidget:
    """Stack the widgets in `holder`, and return it."""
    layout = QVBoxLayout(holder)
    layout.setContentsMargins(*((4, 8, 4, 4) if isinstance(holder, QGroupBox) else (0, 0, 0, 0)))
    layout.setSpacing(spacing)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def form_layout(holder: QWidget, *rows: tuple[QWidget | str, QWidget]) -> QFormLayout:
    """Lay out labelled fields in `holder`."""
    layout = QFormLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for label, field in rows:
        layout.addRow(label, field)
    return layout


def set_blocker(control: QWidget | QAction, reason: str, hint: str = "") -> None:
    """Disable a control, with the reason as its tooltip, which also shows on a click. An empty reason enables it."""
    control.setEnabled(not reason)
    control.setToolTip(plain_tip(reason or hint))
    if reason and control.findChild(_Explainer, options=Qt.FindChildOption.FindDirectChildrenOnly) is None:
        control.installEventFilter(_Explainer(control))


class _Explainer(QObject):
    def eventFilter(self, control: QObject, event: QEvent) -> bool:
        if is_refused := event.type() == QEvent.Type.MouseButtonRelease and not control.isEnabled():
            QToolTip.showText(event.globalPosition().toPoint(), control.toolTip(), control)
        return is_refused


class Fold(QWidget):
    """A collapsible group of controls that few users need."""

    def __init__(self, title: str, *widgets: QWidget, beside: QWidget | None = None) -> None:
        super().__init__()
        self._title, self.button, self.body = title, QPushButton(), QWidget()
        self.button.setCheckable(True)
        self.button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.button.setCursor(Qt.CursorShape.PointingHandCursor)
        self.button.setStyleSheet("QPushButton { background: none; border: none; padding: 2px 0; text-align: left; }")
        column_layout(self.body, *widgets)
        column_layout(self, row(self.button, beside, stretch=self.button) if beside else self.button, self.body)
        self.button.toggled.connect(self._show)
        self._show(False)

    def _show(self, is_open: bool) -> None:
        self.button.setText(f"{'▾' if is_open else '▸'} {self._title}")
        self.body.setVisible(is_open)


def plain_tip(text: str) -> str:
    """Escape a tooltip. It may name a user's file or class, and Qt reads any tag in it as markup."""
    return f"<p>{html.escape(text)}</p>" if "<" in text else text


def plain_title(text: str) -> str:
    """Escape the title of a menu item or a tab, in which Qt reads an ampersand as the mark of a shortcut."""
    return text.replace("&", "&&")


class Bar(QProgressBar):
    """A progress bar whose busy animation is slow. Each frame redraws the window, which is costly without a GPU."""

    _drawn_at = 0.0

    def event(self, event: QEvent) -> bool:
        if event.type() == _ANIMATION_FRAME:
            if time.monotonic() - self._drawn_at < _BUSY_FRAME_SECONDS:
                event.accept()  # The animation ends if its event is ignored.
                return True
            self._drawn_at = time.monotonic()
        return super().event(event)


class ProgressBar(QWidget):
    """A bar, the time left, and Cancel. Hidden while there is no work."""

    cancelled = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.bar, self.label, self.cancel_button = Bar(), PlainLabel(), QPushButton("Cancel")
        self.cancel_button.clicked.connect(self.cancelled)
        column_layout(self, row(self.bar, self.cancel_button), self.label)
        self._text, self._began = "", 0.0
        self.hide()

    def begin(self, text: str) -> None:
        if text != self._text or self.isHidden():
            self._text, self._began = text, time.monotonic()
            self.label.setText(f"{text}…")
            self.bar.setRange(0, 0)
            self.show()

    def advance(self, done: int, total: int) -> None:
        if done and total:
            self.bar.setRange(0, 1000)
            self.bar.setValue(1000 * done // total)
            seconds = (time.monotonic() - self._began) * (total - done) / done
            self.label.setText(f"{self._text}: about {duration(seconds)} left")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
