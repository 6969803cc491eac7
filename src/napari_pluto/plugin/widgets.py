"""Small pieces that the panel's sections share."""

import html
import time
from collections.abc import Callable

from qtpy.QtCore import QEvent, QObject, Qt, QTimer, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

_BUSY_FRAME_SECONDS = 0.5
_ANIMATION_FRAME = 213
"""QEvent::StyleAnimationUpdate, which PyQt does not name."""


def plain_label(text: str = "") -> QLabel:
    """Wraps, and never reads a file's name as markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    # A long path must not widen the dock.
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    label.setWordWrap(True)  # After the policy, to which it adds that the height follows the width.
    return label


def narrow_combo() -> QComboBox:
    combo = QComboBox()
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(8)
    return combo


def one_shot(parent: QObject, milliseconds: int, action: Callable[[], None]) -> QTimer:
    """A timer that acts once however often it is started, and dies with its parent."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(milliseconds)
    timer.timeout.connect(action)
    return timer


def row(*widgets: QWidget) -> QWidget:
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def column_layout(holder: QWidget, *widgets: QWidget) -> None:
    layout = QVBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)


def set_blocker(button: QWidget, reason: str, hint: str) -> None:
    """Disable a button for a reason, which becomes its tooltip; with no reason, enable it."""
    button.setEnabled(not reason)
    button.setToolTip(plain_tip(reason or hint))


def plain_tip(text: str) -> str:
    """It may name a user's file or class, and Qt takes a tooltip with a tag in it for markup."""
    return f"<p>{html.escape(text)}</p>" if "<" in text else text


class Bar(QProgressBar):
    """Moves slowly while it has no range. Each frame redraws the whole window, which without a GPU takes a core."""

    _drawn_at = 0.0

    def event(self, event: QEvent) -> bool:
        if event.type() == _ANIMATION_FRAME:
            if time.monotonic() - self._drawn_at < _BUSY_FRAME_SECONDS:
                event.accept()  # Or the animation would end.
                return True
            self._drawn_at = time.monotonic()
        return super().event(event)


class Progress(QWidget):
    """A bar, the time left, and Cancel. Hidden while there is no work."""

    cancelled = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.bar, self.label, self.cancel_button = Bar(), plain_label(), QPushButton("Cancel")
        self.cancel_button.clicked.connect(self.cancelled)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(row(self.bar, self.cancel_button))
        layout.addWidget(self.label)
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
