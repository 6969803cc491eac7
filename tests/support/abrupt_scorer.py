"""Makes changes in a viewer, and ends before they are saved. Its arguments are a project, its slide and the ending."""

import sys
from pathlib import Path

import napari
from qtpy.QtCore import QTimer
from qtpy.QtTest import QTest

from napari_pluto.plugin.compat.window import main_window
from napari_pluto.plugin.dock.panel import Panel
from napari_pluto.plugin.tabs.cases.model import MPP


def wait_until(condition):
    while not condition():
        QTest.qWait(20)


project, path, ending = sys.argv[1:]
viewer = napari.Viewer()
viewer.window.add_dock_widget(panel := Panel(viewer, project))
panel.controller.open(Path(path))
panel.tissue.show_box.click()
panel.show_tab("Cases")
wait_until(lambda: panel.tissue.current and panel.cases.study.is_settled and panel.cases.list.listed)
panel.show_tab("Score")
wait_until(lambda: panel.scoring.state and panel.scoring.is_settled and panel.cases.study.is_settled)

panel.scoring.state.change_settings(marker="Ki-67")
panel.tissue.current.layer.paint((2, 2), 0)
panel.cases.list.edit(cell := panel.cases.list.rows.index(0, MPP))
QTest.keyClicks(panel.cases.list.indexWidget(cell), "0.3")
if ending == "viewer.close()":
    viewer.close()
elif ending != "exit":
    QTimer.singleShot(0, lambda: main_window(viewer).close(quit_app=ending == "quit"))
    napari.run()
