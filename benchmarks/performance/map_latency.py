"""How soon the Map tab answers in a real viewer, and in how much memory, on a slide of 200,000 px.

PLUTO_DATA=... xvfb-run -a -s "-screen 0 1600x1000x24" \\
    .venv/bin/python benchmarks/performance/map_latency.py [--head HEAD] [MM2 OF TISSUE...]
"""

import argparse
import math
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
from large_slides import build_slide
from teach_latency import in_a_fresh_process

sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))

_SIDE, _MPP = 200_000, 0.25
_MIDDLE = _SIDE / 2
_EARLIER_STROKES = 20


def write_map(folder: Path, mm2: float, head: str) -> Path:
    """One tile is really mapped, and stands for all the others."""
    import shapely

    from napari_pluto.analysis.contract import run_analysis
    from napari_pluto.analysis.maps.analysis import MapTissue
    from napari_pluto.analysis.tissue.finding import save_correction
    from napari_pluto.models.cards import find_head
    from napari_pluto.project.project import store_for
    from napari_pluto.storage.maps.strokes import StrokeFile, brush_shape

    store = store_for(build_slide(folder / "large.tif", _SIDE, _MPP, mm2), folder)
    is_tissue = np.abs(np.linspace(-1, 1, 2000)) < 1000 * math.sqrt(mm2) / _MPP / _SIDE
    save_correction(store, np.outer(is_tissue, is_tissue))
    found = run_analysis(MapTissue(head=find_head(head), view=shapely.Point(_MIDDLE, _MIDDLE).buffer(1)), store)
    (real,) = found.stored_tiles.folder.glob("*.npz")
    for column, row in found.missing_tiles():
        os.link(real, real.with_name(f"{column}_{row}.npz"))
    for number, start in enumerate(_MIDDLE + np.random.default_rng(1).uniform(-3000, 2000, (_EARLIER_STROKES, 2))):
        StrokeFile(store.folder, "examples").paint(brush_shape([start, start + 1200], 140), "ab"[number % 2])
    return store.path


def measure(slide: Path, out: Path, mm2: float) -> dict[str, tuple[float, float]]:
    from qtpy.QtCore import QEventLoop
    from viewer_latency import pause, wait_until

    from gestures import drag
    from napari_pluto.geometry import Box
    from napari_pluto.plugin.compat.window import canvas_widget
    from napari_pluto.plugin.dock.launch import open_viewer

    panel = open_viewer([], out, "auto")
    panel.controller.warm_up = lambda _: None  # It would be loading the nuclei head meanwhile.
    panel.controller.viewer.window.resize(1366, 768)
    panel.show_tab("Map")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    panel.controller.open(slide)
    tab, found = panel.mapping, {}
    wait_until(lambda: tab.shown is not None)
    document, shown, random = panel.controller.current, tab.shown, np.random.default_rng(0)

    def time(name: str, action: Callable[[], object], is_done: Callable[[], bool] = lambda: shown.is_drawn) -> None:
        """Until all that is in view has been painted anew. The slowest of a name counts."""
        while not tab.is_settled:
            pause(0.3)
        loop, began = QEventLoop(), (perf_counter(), process_time())
        action()
        shown.changed.connect(loop.quit)
        while tab.teaching.fitting.is_running or not is_done():
            loop.exec()
        canvas_widget(document.viewer).repaint()
        spent = np.subtract((perf_counter(), process_time()), began)
        found[name] = tuple(np.maximum(found.get(name, 0), spent))

    def stroke(page: object, owner: int, reach: float) -> None:
        page.classes.choose(owner)
        page.tool.take("stroke")
        start = _MIDDLE + reach * random.uniform(-0.8, 0.5, 2)
        drag(None, panel, np.linspace(start, start + 0.3 * reach, 5))

    for view, mm in (("2 mm", 2), ("6 mm", 6), ("all the tissue", math.sqrt(mm2))):
        reach = 500 * mm / _MPP
        document.look_at(Box(_MIDDLE - reach, _MIDDLE - reach, _MIDDLE + reach, _MIDDLE + reach))
        tab.choose(tab.areas)
        time(f"View of {view}: a class's heatmap", partial(shown.show_heat, shown.found.classes[0]))
        shown.show_heat(None)
        tab.choose(tab.correcting)
        while not tab.is_settled:
            pause(0.3)
        time(
            f"View of {view}: a correction, and areas",
            partial(stroke, tab.correcting, 1, reach),
            lambda areas=shown.areas_mm2: shown.is_drawn and shown.areas_mm2 != areas,
        )
        tab.choose(tab.teaching)
        teach = partial(stroke, tab.teaching, reach=reach)
        time(f"View of {view}: a teaching stroke", partial(teach, 0), lambda: not shown._unread())
        time(f"View of {view}: the same, at full detail", partial(teach, 1))
        assert shown.found.record.taught
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"{mm2:g} mm²: the peak of memory grew by {grown // 1024} MB")
    panel.close()
    document.viewer.close()
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", type=float, default=[100])
    parser.add_argument("--head", default="tissue-map")
    arguments = parser.parse_args()
    for area in arguments.areas:
        with tempfile.TemporaryDirectory() as folder:
            slide = in_a_fresh_process(write_map, Path(folder), area, arguments.head)
            for name, (seconds, cpu) in in_a_fresh_process(measure, slide, Path(folder), area).items():
                print(f"  {name:48}{seconds:6.2f} s {cpu:6.2f} core-seconds")
