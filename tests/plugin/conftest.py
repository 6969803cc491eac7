import gc
from pathlib import Path

import napari
import pytest

from napari_pluto import locations
from napari_pluto.atomic import replacing
from napari_pluto.plugin.app.controller import Controller
from napari_pluto.plugin.app.model_process import ModelProcess
from napari_pluto.plugin.dock.panel import Panel

_FOLLOWING_HOME = """
import pathlib, sys
sys.path.append(sys.argv[2])
from napari_pluto import locations
locations.home = lambda: pathlib.Path(pathlib.Path(sys.argv[1]).read_text(encoding="utf-8"))
from napari_pluto.runner.model_process import main
main()
"""


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """Opening a slide starts no model, and napari's collections of garbage pass over what is older than the test."""
    monkeypatch.setattr(Controller, "warm_up", lambda *_: None)
    gc.collect()
    gc.freeze()


def _open_viewer():
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    yield viewer
    viewer.close()


def _empty(viewer):
    for widget in list(viewer.window.dock_widgets.values()):
        viewer.window.remove_dock_widget(widget)
    viewer.layers.clear()
    viewer.window.resize(1366, 768)


@pytest.fixture(scope="module")
def shared_viewer(qapp):
    """One viewer serves a file's tests. Two must never be open at once, since vispy would mix up their contexts."""
    yield from _open_viewer()


@pytest.fixture
def viewer(shared_viewer, qtbot):
    yield shared_viewer
    _empty(shared_viewer)


@pytest.fixture
def fresh_viewer(qtbot):
    """A viewer that the plugin has never touched."""
    yield from _open_viewer()


@pytest.fixture(scope="module")
def shared_panel(shared_viewer, tmp_path_factory):
    panel = Panel(shared_viewer, tmp_path_factory.mktemp("results"))
    shared_viewer.window.add_dock_widget(panel)
    yield panel
    _empty(shared_viewer)


class _LastingProcess(ModelProcess):
    """It outlives the panels that close it, since each start takes a quarter of a minute."""

    def __init__(self, parent, home_file):
        """Each test has a PLUTO_HOME of its own, which the process reads from `home_file`."""
        super().__init__(parent)
        support = Path(__file__).parents[1] / "support"  # The toy analysis is there.
        self._home_file, self.arguments = home_file, ("-P", "-c", _FOLLOWING_HOME, str(home_file), str(support))

    def submit(self, *arguments):
        with replacing(self._home_file) as scratch:
            scratch.write_text(str(locations.home()), encoding="utf-8")
        return super().submit(*arguments)

    def stop(self):
        self.cancel()

    def forget_listeners(self):
        for signal in (self.replied, self.died):
            if self.receivers(signal):
                signal.disconnect()


@pytest.fixture(scope="session")
def lasting_process(qapp, tmp_path_factory):
    yield (process := _LastingProcess(qapp, tmp_path_factory.mktemp("process") / "home.txt"))
    ModelProcess.stop(process)


@pytest.fixture
def panel(viewer, qtbot, lasting_process, monkeypatch):
    """All such panels share one model process, which starts at the first job."""
    with monkeypatch.context() as patch:
        patch.setattr("napari_pluto.plugin.app.controller.ModelProcess", lambda parent: lasting_process)
        _, panel = viewer.window.add_plugin_dock_widget("napari-pluto", "Slide analysis")
    assert isinstance(panel, Panel)
    qtbot.wait(50)
    yield panel
    panel.close()
    lasting_process.forget_listeners()
