"""Real mouse and key events on the canvas. Places are level-0 pixels."""

import numpy as np
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QKeySequence, QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_pluto.plugin.canvas.places import canvas_place
from napari_pluto.plugin.compat.window import canvas_widget

PATIENCE = 600_000
_LEFT, _NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


def click(qtbot, button):
    assert button.isEnabled(), button.toolTip()
    qtbot.mouseClick(button, _LEFT)


def segment(qtbot, panel, scope="Current view"):
    panel.segmenting.scope.setCurrentText(scope)
    with qtbot.waitSignal(panel.segmenting.ended, timeout=PATIENCE) as ended:
        click(qtbot, panel.segmenting.segment_button)
    assert ended.args == [True], panel.message.text()
    qtbot.waitUntil(lambda: not panel.controller.current.is_loading, timeout=PATIENCE)


def drag(qtbot, panel, points, modifiers=Qt.KeyboardModifier.NoModifier, pause_ms=0):
    """napari drops moves that come quickly, so its own tools need a pause after each."""
    canvas = canvas_widget(panel.controller.viewer)
    places = [canvas_place(panel.controller.current, tuple(point)) for point in points]
    steps = [(QEvent.Type.MouseButtonPress, places[0], _LEFT, _LEFT)]
    steps += [(QEvent.Type.MouseMove, place, _NONE, _LEFT) for place in places[1:]]
    for kind, place, button, held in [*steps, (QEvent.Type.MouseButtonRelease, places[-1], _LEFT, _NONE)]:
        QApplication.sendEvent(canvas, QMouseEvent(kind, place, QPointF(place), button, held, modifiers))
        if pause_ms:
            QTest.qWait(pause_ms)


def click_slide(qtbot, panel, point):
    drag(qtbot, panel, [point])


def press(panel, keys):
    combination = QKeySequence(keys)[0]
    QTest.keyClick(canvas_widget(panel.controller.viewer), combination.key(), combination.keyboardModifiers())


def circle(x, y, radius):
    angles = np.linspace(0, 2 * np.pi, 24)
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])


def rectangle(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]
