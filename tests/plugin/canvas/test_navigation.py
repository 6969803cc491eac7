"""The tools on the canvas. What the canvas shows is judged from its pixels."""

import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt

from made import tissue, write_pyramid
from napari_pluto.plugin.canvas.ruler import length_text
from napari_pluto.plugin.compat.window import canvas_widget

LEFT = Qt.MouseButton.LeftButton


@pytest.fixture
def marked(tmp_path):
    """1,600 × 800 px at 0.5 mpp, with a blue bar 40 × 10 µm centred on (1200, 200)."""
    pixels = np.full((800, 1600, 3), 240, np.uint8)
    pixels[190:210, 1160:1240] = (0, 0, 255)
    return write_pyramid(tmp_path / "marked.tif", pixels)


def blue_box(qtbot, viewer):
    """Left, top, right and bottom on the canvas."""
    qtbot.wait(30)
    viewer.screenshot(flash=False)  # napari chooses the level after drawing.
    picture = viewer.screenshot(flash=False).astype(int)
    y, x = np.nonzero(picture[..., 2] - picture[..., 0] > 127)
    return np.array([x.min(), y.min(), x.max() + 1, y.max() + 1])


def drag(qtbot, widget, start, end):
    qtbot.mousePress(widget, LEFT, pos=QPoint(*map(int, start)))
    qtbot.mouseMove(widget, QPoint(*map(int, end)))
    qtbot.mouseRelease(widget, LEFT, pos=QPoint(*map(int, end)))


def test_the_map_moves_the_view_and_the_buttons_magnify_it(qtbot, viewer, panel, marked):
    tools, canvas = panel.navigation, canvas_widget(viewer)
    assert not tools.isVisible()
    document = panel.controller.open(marked)
    qtbot.waitUntil(lambda: tools.map.thumbnail is not None)
    assert tools.map.grab().toImage().pixelColor(120, 20).red() < 60
    assert tools.map.view_rectangle().width() == tools.map.width() == 2 * tools.map.height()
    assert not tools.map.isVisible()

    viewer.scene.camera.zoom *= 2
    assert tools.map.isVisible()
    drag(qtbot, tools.map, (10, 70), (120, 20))
    for power, button in tools.buttons.items():
        qtbot.mouseClick(button, LEFT)
        left, top, right, bottom = blue_box(qtbot, viewer)
        assert right - left == pytest.approx(40 / 0.25 * power / 40, abs=1.5)
        assert (left + right, top + bottom) == pytest.approx((canvas.width(), canvas.height()), abs=3)
        assert tools.power_label.text() == f"{power}.0×"
        assert [each for each in tools.buttons.values() if each.isChecked()] == [button]
    shown = tools.map.view_rectangle()
    assert (shown.center().x(), shown.center().y()) == pytest.approx((120, 20), abs=0.5)
    assert shown.width() == pytest.approx(canvas.width() * 0.25 / 800 * 160)

    viewer.scene.camera.zoom *= 0.8
    assert (tools.power_label.text(), tools.buttons[40].isChecked()) == ("32.0×", False)
    drag(qtbot, tools.map, (120, 20), (900, -50))
    assert document.view().centre == pytest.approx((1600, 0))
    qtbot.mouseClick(tools.fit_button, LEFT)
    assert document.view().centre == pytest.approx((800, 400))
    qtbot.mouseClick(tools.buttons[40], LEFT)
    qtbot.mouseClick(tools.map_button, LEFT)
    assert not tools.map.isVisible()


def test_the_ruler_measures_what_is_shown_and_is_no_region(qtbot, viewer, panel, marked):
    tools, canvas, document = panel.navigation, canvas_widget(viewer), panel.controller.open(marked)
    qtbot.mouseClick(tools.map, LEFT, pos=QPoint(110, 25))
    tools.buttons[40].click()
    tools.ruler_button.click()
    view, layers = document.view(), list(viewer.layers)
    for orientation, start in ((("up", "left"), (1240, 210)), (("down", "right"), (1160, 190))):
        viewer.scene.camera.orientation2d = orientation
        left, top, right, bottom = blue_box(qtbot, viewer)
        drag(qtbot, canvas, (left, top), (right, bottom))
        assert tools.ruler.ends[0] == pytest.approx(start, abs=1)
        assert float(tools.ruler.text.removesuffix(" µm")) == pytest.approx(np.hypot(40, 10), abs=0.4)
    drawn = canvas.grab().toImage().pixelColor(int(left + right) // 2, int(top + bottom) // 2)
    assert drawn.red() > 200 > drawn.blue()
    assert document.view() == pytest.approx(view)
    assert list(viewer.layers) == layers
    assert document.drawn_region().is_empty

    shapes = viewer.add_shapes(scale=document.image.scale, units=document.image.units)
    shapes.mode = "add_rectangle"
    drag(qtbot, canvas, (200, 200), (300, 300))
    assert (tools.ruler.text, len(shapes.data)) == ("", 1)
    tools.ruler_button.click()
    assert not tools.ruler.isVisible()


@pytest.mark.parametrize(
    ("pixels", "mpp", "text"), [(25, 0.5, "12.5 µm"), (3999.9, 0.25, "1.00 mm"), (1234.4, None, "1,234 px")]
)
def test_lengths_are_in_a_fitting_unit(pixels, mpp, text):
    assert length_text(pixels, mpp) == text


def test_the_tools_follow_the_slide_and_leave_with_the_panel(qtbot, viewer, panel, marked, tmp_path):
    tools, canvas = panel.navigation, canvas_widget(viewer)
    panel.controller.open(marked)
    tools.ruler_button.click()
    document = panel.controller.open(write_pyramid(tmp_path / "unknown.tif", tissue(), mpp=None))
    assert (tools.ruler.isVisible(), tools.map.height(), tools.fit_button.isEnabled()) == (False, 160, True)
    assert not tools.buttons[20].isEnabled()
    assert "microns per pixel" in tools.buttons[20].toolTip()
    assert viewer.layers.extent.units == ("pixel", "pixel")  # If layers disagree, it is None and napari warns.
    document.set_mpp(0.5)
    assert viewer.layers.extent.units == ("micrometer", "micrometer")
    qtbot.mouseClick(tools.buttons[20], LEFT)
    assert document.view().width == pytest.approx(canvas.width())

    # A laptop's screen, less its task bar and the window's title.
    viewer.window.resize(1366, 700)
    panel.segmenting.progress.begin("Segmenting")
    qtbot.wait(100)
    assert viewer.window.geometry()[2:] == (1366, 700)
    assert panel.scroller.verticalScrollBar().maximum() == 0
    assert panel.scroller.widget().width() <= panel.scroller.viewport().width()
    assert canvas.rect().contains(tools.map.geometry())
    assert not tools.geometry().intersects(tools.map.geometry())
    tools.layers_button.click()
    qtbot.waitUntil(lambda: canvas.width() * canvas.height() >= 0.6 * 1366 * 700)

    with qtbot.waitSignal(tools.destroyed):
        viewer.window.remove_dock_widget(panel)
    viewer.scene.camera.zoom *= 2
    assert not canvas.findChildren(type(tools.ruler))
    _, again = viewer.window.add_plugin_dock_widget("napari-pluto", "Slide analysis")
    qtbot.waitUntil(lambda: len(again.controller.documents) == 2, timeout=60_000)
    assert again.controller.open(marked).image.visible
    again.close()
