"""Names a slide's marker in a viewer, and ends before that is saved. Its arguments are the slide and the ending."""

import sys
from pathlib import Path

import napari
from qtpy.QtCore import QTimer
from qtpy.QtTest import QTest

from napari_pluto.plugin.compat.window import main_window

path, ending = sys.argv[1:]
viewer = napari.Viewer()
_, panel = viewer.window.add_plugin_dock_widget("napari-pluto", "Slide analysis")
panel.controller.open(Path(path))
panel.show_tab("Score")
while not (panel.scoring.state and panel.scoring.is_settled):
    QTest.qWait(20)
panel.scoring.state.change_settings(marker="Ki-67")
if ending == "viewer.close()":
    viewer.close()
elif ending != "exit":
    QTimer.singleShot(0, lambda: main_window(viewer).close(quit_app=ending == "quit"))
    napari.run()
