"""How soon the Explore page answers in a real viewer, and in how much memory, on slides of many tiles.

PLUTO_DATA=... xvfb-run -a -s "-screen 0 1600x1000x24" \\
    .venv/bin/python benchmarks/performance/teach_latency.py [TILES...]
"""

import math
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
from large_slides import build_slide

_TILE, _MPP = 224, 0.5
_PERIOD = 8
"""The real embeddings of this many tiles each way are repeated."""
_NOISE = 0.1
"""Of the features' deviation. Exact repeats would make the fit easier than on a real slide."""


def in_a_fresh_process(function: Callable, *arguments: object) -> object:
    """torch and the viewer cannot share one, and each size needs its own peak of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def real_features(folder: Path) -> np.ndarray:
    from napari_pluto.analysis.embed.api import embed

    slide = build_slide(folder / "real.tif", _PERIOD * _TILE, _MPP)
    return embed(slide, out=folder, tissue_only=False).features().reshape(_PERIOD, _PERIOD, -1)


def write_store(folder: Path, count: int, real: np.ndarray) -> Path:
    from napari_pluto.analysis.embed.plan import plan_embedding
    from napari_pluto.analysis.tissue.finding import save_correction
    from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
    from napari_pluto.project.project import store_for
    from napari_pluto.slide.opening import open_slide

    slide = open_slide(build_slide(folder / "large.tif", math.ceil(math.sqrt(count)) * _TILE, _MPP))
    slide_store = store_for(slide, folder)
    save_correction(slide_store, np.ones((8, 8), bool))
    job, random = plan_embedding(slide_store, EmbeddingSettings()), np.random.default_rng(0)
    store, places = job.store, np.argwhere(job.wanted)[:, ::-1]
    for part in np.split(places, range(8192, len(places), 8192)):
        features = real[part[:, 1] % _PERIOD, part[:, 0] % _PERIOD]
        features += _NOISE * real.std(axis=(0, 1)) * random.standard_normal(features.shape, np.float32)
        store = store.appended([(job.grid.corners(part), features)])
    return slide.path


def measure(slide: Path, out: Path) -> dict[str, float]:
    from qtpy.QtCore import QEvent, Qt, QTimer
    from qtpy.QtGui import QMouseEvent
    from qtpy.QtWidgets import QApplication
    from viewer_latency import pause, wait_until

    from napari_pluto.plugin.canvas.places import canvas_place
    from napari_pluto.plugin.compat.window import canvas_widget
    from napari_pluto.plugin.dock.launch import open_viewer
    from napari_pluto.slide.listing import ListedSlide

    panel = open_viewer([ListedSlide(slide)], out, "auto")
    panel.controller.process.stop()  # It would be loading the nuclei head meanwhile.
    panel.controller.viewer.window.resize(1366, 768)
    wait_until(lambda: panel.controller.current is not None)
    tab, document = panel.exploring, panel.controller.current
    canvas, page, found, stalls, cpu_times = canvas_widget(document.viewer), tab.teaching, {}, [], []
    left, none = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton
    wait_until(lambda: tab.embedded is not None)
    document.fit_view()
    pause(2)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def time(name: str, action: Callable[[], None]) -> None:
        """Until the new map has been painted. The slowest of a name counts."""
        started, cpu = [], process_time()
        QTimer.singleShot(0, lambda: started.append(action()))
        seconds, stall = wait_until(lambda: bool(started) and not tab.mapping.is_running)
        seconds += wait_until(lambda: canvas.repaint() is None)[0]
        found[name] = max(found.get(name, 0), seconds)
        if name.startswith("Teach"):
            cpu_times.append(process_time() - cpu)
        stalls.append(stall)
        pause(0.3)

    def send(kind: QEvent.Type, share: tuple[float, float], button: object, held: object) -> None:
        place = canvas_place(document, np.multiply(share, document.slide.width))
        QApplication.sendEvent(canvas, QMouseEvent(kind, place, place, button, held, Qt.KeyboardModifier.NoModifier))

    def drag(name: str, *shares: tuple[float, float]) -> None:
        send(QEvent.Type.MouseButtonPress, shares[0], left, left)
        for share in shares[1:]:
            send(QEvent.Type.MouseMove, share, none, left)
        pause(0.2)
        time(name, partial(send, QEvent.Type.MouseButtonRelease, shares[-1], left, none))

    def draw(name: str, tool: str, owner: int, *shares: tuple[float, float]) -> None:
        page.classes.choose(owner)
        page.tool.take(tool)
        drag(name, *shares)

    time("Colour map, with reading (s)", partial(panel.show_tab, "Explore"))
    time("Clusters, the first time (s)", partial(tab.choose, tab.clusters))
    time("Clusters again (s)", partial(tab.clusters.count.setValue, 10))
    tab.choose(tab.similar)
    drag("Find similar (s)", (0.5, 0.5))
    tab.choose(page)
    page.add_button.click()
    for owner in range(3):
        draw("Teach: a stroke (s)", "stroke", owner, (0.1 + 0.3 * owner, 0.1), (0.15 + 0.3 * owner, 0.2))
    for owner in range(3):
        x = 0.05 + 0.3 * owner
        corners = (x, 0.3), (x + 0.25, 0.3), (x + 0.25, 0.9), (x, 0.9)
        draw("Teach: a region over 15% of the tiles (s)", "region", owner, *corners)
    draw("Teach: moving it (s)", "move", 0, (0.2, 0.6), (0.2, 0.65))
    time("Teach: undo (s)", page.undo_button.click)
    assert page.taught.marked.sum() > 0.4 * len(tab.embedded.features.tiles)
    assert tab.embedded.heatmap.is_shown
    found["Teach: the most CPU time (s)"] = max(cpu_times)
    found["Longest stall (s)"] = max(stalls)
    found["Peak memory added (GB)"] = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e6
    panel.close()
    document.viewer.close()
    return found


if __name__ == "__main__":
    counts, columns = [int(count) for count in sys.argv[1:]] or [5_000, 50_000], []
    with tempfile.TemporaryDirectory() as folder:
        real = in_a_fresh_process(real_features, Path(folder))
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            slide = in_a_fresh_process(write_store, Path(folder), count, real)
            columns.append(in_a_fresh_process(measure, slide, Path(folder)))
    print(f"{'Tiles':44}", *(f"{count:>9,}" for count in counts), "    ratio")
    for name, first in columns[0].items():
        print(
            f"{name:44}", *(f"{each[name]:9.2f}" for each in columns), f"{columns[-1][name] / (first or math.nan):9.1f}"
        )
