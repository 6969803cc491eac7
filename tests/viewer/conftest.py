import napari
import pytest

from napari_pluto.plugin.panel import Panel


@pytest.fixture
def viewer(qtbot):
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    yield viewer
    viewer.close()


@pytest.fixture
def panel(viewer, qtbot):
    _, panel = viewer.window.add_plugin_dock_widget("napari-pluto", "Slide analysis")
    assert isinstance(panel, Panel)
    qtbot.wait(50)
    yield panel
    panel.close()
