"""Opening the list of a large project, stepping from case to case, and the memory that the steps leave behind.

PLUTO_DATA=... xvfb-run -a -s "-screen 0 1366x768x24" .venv/bin/python benchmarks/performance/case_list.py [CASES]

The cases are copies of one scored Ki-67 picture, so each has nuclei to draw and rows to read. Times are the viewer's
CPU seconds as well as the clock's, and are given beside those of a project with a twentieth of the cases.
"""

import gc
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
from qtpy.QtTest import QTest

from napari_pluto.plugin.compat.window import canvas_widget
from napari_pluto.plugin.dock.launch import open_viewer
from napari_pluto.project.entry import paths_of
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import read_receipts, write_receipts

STEPS, FIRST_STEPS = 50, 5


def copied(scored: Path, folder: Path, count: int) -> Path:
    """Copies have the same pixels, so they share one folder of results."""
    shutil.copytree(scored, folder)
    project = Project.open(folder)
    (entry,) = project.slides.entries()
    receipts = read_receipts(project.data, entry)
    with project.slides.editing() as save:
        for number in range(1, count):
            path = Path(shutil.copy(entry.path, folder / f"case-{number}.jpg"))
            fields = {"id": uuid.uuid4().hex[:16], "stem": path.stem, "label": "ab"[number % 2]}
            write_receipts(project.data, save(entry.model_copy(update=fields | paths_of(path, folder))), receipts)
    return folder


def timed(start, is_done) -> tuple[float, float]:
    began = time.process_time(), time.perf_counter()
    start()
    while not is_done():
        QTest.qWait(5)
    return time.process_time() - began[0], time.perf_counter() - began[1]


def measure(panel, folder: Path, count: int, steps: int) -> None:
    cases, controller = panel.cases, panel.controller

    def is_listed() -> bool:
        if is_read := cases.list.rows.rowCount() == count:
            cases.list.repaint()
        return is_read

    def is_drawn() -> bool:
        if is_loaded := controller.current and controller.current.nuclei.count and not controller.current.is_loading:
            canvas_widget(controller.viewer).repaint()
        return bool(is_loaded)

    def megabytes() -> float:
        QTest.qWait(100)
        gc.collect()
        return psutil.Process().memory_info().rss / 1e6

    cases.study.use(None)
    cpu, clock = timed(lambda: cases.projects.open(folder), is_listed)
    print(f"{count:,} cases: the list opens in {cpu:.2f} s of CPU ({clock:.2f} s by the clock)")
    times, memory = [], []
    for step in range(FIRST_STEPS + steps):
        times.append(timed(cases.stepper.next_button.click, is_drawn))
        if step >= FIRST_STEPS - 1 and (step - FIRST_STEPS + 1) % 10 == 0:
            memory.append(f"{megabytes():.0f}")
    cpu, clock = zip(*times[FIRST_STEPS:], strict=True)
    print(f"  the next case, with its nuclei: median {statistics.median(cpu):.2f} s of CPU, at most {max(cpu):.2f} s")
    print(f"  by the clock: median {statistics.median(clock):.2f} s, at most {max(clock):.2f} s")
    print(f"  MB after each ten steps: {', '.join(memory)}; layers: {len(controller.viewer.layers)}")


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PLUTO_HOME"] = f"{scratch}/home"
        picture, scored = Path(os.environ["PLUTO_DATA"], "ihc/bcdata/valid/images/0.jpg"), Path(scratch, "scored")
        command = ["score", picture, "--mpp", "0.25", "--out", scored]
        subprocess.run([sys.executable, "-m", "napari_pluto", *command], check=True, capture_output=True)
        panel = open_viewer([], None, "cpu")
        panel.controller.viewer.window.resize(1366, 768)
        for size, steps in ((count // 20, 10), (count, STEPS)):
            measure(panel, copied(scored, Path(scratch, str(size)), size), size, steps)
        panel.close()
        panel.controller.viewer.close()
