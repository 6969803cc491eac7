"""The time from opening a slide to its first drawn frame, for a small slide and for one of 200,000 px a side.

PLUTO_DATA=... xvfb-run -a -s "-screen 0 1600x1000x24" .venv/bin/python benchmarks/performance/first_frame.py

Each is the first slide of a fresh viewer with the panel, so it pays for napari's shaders and fonts, and it shares the
machine with the model's process, which starts then.
The large slide's pixels are hashed afterwards, in the background.
"""

import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from large_slides import build_slide
from qtpy.QtTest import QTest

from napari_pluto.plugin.compat.window import canvas_widget
from napari_pluto.plugin.dock.launch import open_viewer

SIDES = (4_000, 200_000)
REPEATS = 3
CHOOSING_MS = 3000
"""The viewer runs this long first, as while a file is chosen."""


def measure(path: Path) -> tuple[float, float, float]:
    """Seconds to the first frame, seconds to the first after opening returns, and the viewer's peak in MB."""
    panel = open_viewer([], path.parent / "results", "auto")
    viewer, frames = panel.controller.viewer, []
    viewer.window.resize(1366, 768)
    canvas = canvas_widget(viewer)

    def note_frame() -> None:
        """A frame counts if the screen itself is pink in the middle of the canvas."""
        now, middle = time.perf_counter(), canvas.mapToGlobal(canvas.rect().center())
        colour = canvas.screen().grabWindow(0, middle.x(), middle.y(), 1, 1).toImage().pixelColor(0, 0)
        if colour.red() - colour.green() > 20:
            frames.append(now)

    canvas.frameSwapped.connect(note_frame)
    QTest.qWait(CHOOSING_MS)
    began = time.perf_counter()
    panel.controller.open(path)
    opened = time.perf_counter()
    while not frames or frames[-1] < opened:
        QTest.qWait(10)
    first, last = frames[0] - began, min(frame for frame in frames if frame > opened) - began
    panel.close()
    viewer.close()
    return first, last, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PLUTO_HOME"] = folder
        paths = [build_slide(Path(folder) / f"{side}.tif", side) for side in SIDES]
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
            runs = list(fresh.map(measure, paths * REPEATS))
    medians = [list(map(statistics.median, zip(*runs[at :: len(SIDES)], strict=True))) for at in range(len(SIDES))]
    for side, (first, last, megabytes) in zip(SIDES, medians, strict=True):
        print(f"{side:>7,} px a side: first frame {first:.2f} s, complete {last:.2f} s, peak memory {megabytes:.0f} MB")
    print(f"The large slide takes {medians[1][0] / medians[0][0]:.2f}× the small one's time (medians of {REPEATS}).")
