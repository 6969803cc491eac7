"""A viewer that deletes one nucleus after another, and prints the place of each once it has gone from the count."""

import sys
from pathlib import Path

from qtpy.QtTest import QTest

from gestures import click_slide, press
from napari_pluto import Segmentation
from napari_pluto.plugin.dock.launch import open_viewer

panel = open_viewer([], Path(sys.argv[2]), "cpu")
panel.controller.warm_up = lambda *_: None
document = panel.controller.open(Path(sys.argv[1]))
panel.show_tab("Correct")
while document.is_loading:
    QTest.qWait(10)
press(panel, "Shift+D")
for outline in Segmentation(document.nuclei.store).polygons():
    point, count = outline.centroid.coords[0], document.nuclei.count
    click_slide(None, panel, point)
    assert document.nuclei.count == count - 1
    print(list(point), flush=True)
