"""How soon outlines show, how long the interface stalls, and how soon Cancel stops the work.

xvfb-run -a -s "-screen 0 1600x1000x24" .venv/bin/python benchmarks/performance/viewer_latency.py SLIDE
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from qtpy.QtCore import QEventLoop, QTimer

from napari_pluto.plugin.dock.launch import open_viewer
from napari_pluto.plugin.dock.panel import Panel
from napari_pluto.slide.listing import ListedSlide

PATIENCE_SECONDS = 300


def wait_until(is_done: Callable[[], bool]) -> tuple[float, float]:
    """Run the interface. Returns the seconds that took, and its longest stall."""
    ticks, loop, timer = [time.perf_counter()], QEventLoop(), QTimer(interval=2)

    def tick() -> None:
        ticks.append(time.perf_counter())
        if is_done() or ticks[-1] - ticks[0] > PATIENCE_SECONDS:
            loop.quit()

    timer.timeout.connect(tick)
    timer.start()
    loop.exec()
    timer.stop()
    if ticks[-1] - ticks[0] > PATIENCE_SECONDS:
        raise TimeoutError(f"Nothing happened in {PATIENCE_SECONDS} s.")
    return ticks[-1] - ticks[0], np.diff(ticks).max()


def pause(seconds: float) -> None:
    end = time.perf_counter() + seconds
    wait_until(lambda: time.perf_counter() > end)


def warm_panel(slide: Path, out: Path) -> Panel:
    panel, replies = open_viewer([ListedSlide(slide)], out, "auto"), []
    panel.controller.viewer.window.resize(1366, 768)
    panel.controller.process.replied.connect(replies.append)
    wait_until(lambda: bool(replies) and panel.controller.current is not None)
    panel.controller.current.fit_view()
    return panel


def measure(slide: Path, out: Path, zoom: float) -> None:
    panel = warm_panel(slide, out)
    document, viewer, work = panel.controller.current, panel.controller.viewer, panel.segmenting
    viewer.scene.camera.zoom *= zoom
    work.scope.setCurrentText("Whole slide")
    pause(2)
    # A frame costs the same with or without a job, and software GL makes it slow.
    frames = []
    for _ in range(5):
        document.image.opacity = 1.99 - document.image.opacity
        end = time.perf_counter() + 0.3
        frames.append(wait_until(lambda end=end: time.perf_counter() > end)[1])

    QTimer.singleShot(0, work.segment_button.click)
    first, stall = wait_until(lambda: document.nuclei.count > 0 and not document.is_loading)
    stall = max(stall, wait_until(lambda: len(document.nuclei.store.tiles()) >= 3 or not work.is_running)[1])
    if not work.is_running:
        sys.exit("The job ended before it could be cancelled. Give a larger slide.")
    replies = []
    panel.controller.process.replied.connect(replies.append)
    work.progress.cancel_button.click()
    stopped, _ = wait_until(lambda: any(reply.kind == "finished" for reply in replies))
    print(
        f"zoom {zoom:g}×: first outlines {first:.2f} s; longest stall {stall * 1000:.0f} ms, which is "
        f"{stall / np.median(frames):.1f}× an idle frame; the model stopped {stopped:.2f} s after Cancel",
        flush=True,
    )
    panel.close()
    viewer.close()


if __name__ == "__main__":
    for zoom in (1, 3, 10):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(sys.argv[1]), Path(folder), zoom)
