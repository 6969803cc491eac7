"""Spin boxes that fit a narrow panel, and follow a value that changes elsewhere."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractSpinBox, QSizePolicy
from superqt.utils import signals_blocked


def make_narrow(box: QAbstractSpinBox) -> None:
    """Remove a spin box's buttons, which leave no room for the number. The arrow keys still step it."""
    box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
    box.setStyleSheet("QAbstractSpinBox { min-width: 34px; padding: 1px 0; }")
    box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    box.setAlignment(Qt.AlignmentFlag.AlignCenter)
    box.setKeyboardTracking(False)


def show_value(box: QAbstractSpinBox, value: float) -> None:
    """Set a value without a signal, and without wiping what is being typed."""
    if box.value() != value:
        with signals_blocked(box):
            box.setValue(value)
