"""How soon each kind of correction shows. `million_nuclei.py` runs this."""

import time
from collections import defaultdict
from collections.abc import Callable
from unittest.mock import patch

import numpy as np
import shapely
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import QApplication, QMessageBox
from viewer_latency import pause

from napari_pluto.plugin.canvas.places import canvas_place, centre_on, set_magnification
from napari_pluto.plugin.compat.window import canvas_widget
from napari_pluto.plugin.dock.panel import Panel

LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


def time_edits(panel: Panel, places: np.ndarray) -> None:
    """At each level-0 place in turn, at 40× and 20× alternately."""
    document, tab, canvas = panel.controller.current, panel.correcting, canvas_widget(panel.controller.viewer)
    results, times = document.nuclei, defaultdict(list)
    panel.show_tab("Correct")
    tab.editor.edit(lambda corrections: corrections.add_class("tumour"))
    tab.classes.pick(1)

    def timed(name: str, act: Callable[[], None]) -> None:
        pause(0.4)
        revision, began = results.snapshot.revision, time.perf_counter()
        act()
        panel.controller.flush()  # A stroke of the brush is otherwise saved at the next turn of the event loop.
        canvas.repaint()
        times[name].append(time.perf_counter() - began)
        if results.snapshot.revision == revision or results.is_loading:
            raise RuntimeError(f"{name} has not shown. {panel.message.text()}")

    def send(kind: QEvent.Type, point: np.ndarray, button: Qt.MouseButton, held: Qt.MouseButton) -> None:
        place = canvas_place(document, tuple(point))
        event = QMouseEvent(kind, place, QPointF(place), button, held, Qt.KeyboardModifier.NoModifier)
        QApplication.sendEvent(canvas, event)

    def use(tool: str, *trail: np.ndarray) -> None:
        tab.editor.take(tool)
        send(QEvent.Type.MouseButtonPress, trail[0], LEFT, LEFT)
        for point in trail[1:]:
            pause(0.03)
            send(QEvent.Type.MouseMove, point, NONE, LEFT)
        timed(tool, lambda: send(QEvent.Type.MouseButtonRelease, trail[-1], LEFT, NONE))

    for number, place in enumerate(places):
        centre_on(document, tuple(place))
        set_magnification(document, 20 if number % 2 else 40)
        pause(0.5)
        near = results.shown.touching(shapely.Point(place).buffer(350)).polygons()
        near = near[np.argsort(-shapely.area(near) / shapely.length(near))]
        first, second, third, fourth = (np.array(each.centroid.coords[0]) for each in near[:4])
        across, down = np.eye(2)
        use("delete", first)
        timed("undo", tab.undo_button.click)
        timed("redo", tab.redo_button.click)
        use("class", second)
        use("add", *(first + 14 * step for step in (across, down, -across, -down)))
        use("split", third - 45 * down, third + 45 * down)
        use("merge", third - 5 * across, third + 5 * across)
        use("erase", fourth, fourth + 20 * across)
        use("brush", fourth - 8 * across, fourth + 20 * across)
        tab.editor.commit()
        # With few nuclei, the loop may reach past the segmented tiles, which the viewer asks about.
        with patch.object(QMessageBox, "question", return_value=QMessageBox.StandardButton.Yes):
            use("reviewed", *(place + 350 * step for step in (across, down, -across, -down)))

    print(f"From an edit until it is on disk and on the screen, at {len(places)} places (median, worst):")
    for name, seconds in times.items():
        print(f"  {name:9}{np.median(seconds) * 1000:5.0f} ms{max(seconds) * 1000:5.0f} ms")
    began = time.perf_counter()
    canvas.repaint()
    print(f"Of that, a frame takes {(time.perf_counter() - began) * 1000:.0f} ms")
