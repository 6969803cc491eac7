"""How soon the Score tab follows a threshold or a distance with a million nuclei, and how its other work holds up.

PLUTO_DATA=... xvfb-run -a -s "-screen 0 1366x768x24" \\
    .venv/bin/python benchmarks/performance/threshold_latency.py [--help]

The outlines are those of `million_nuclei.py`. Their stains and types are drawn at random, more of them brown to the
right. Each move is made with the mouse, and timed until the scores are new and the whole window has been drawn.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from large_slides import build_slide
from million_distances import with_nests
from million_nuclei import MPP, SIDE_PX, apart, peak_mb, repeat, segment_sample

import napari_pluto as pluto
from napari_pluto.analysis.maps.analysis import SHIPPED_HEAD
from napari_pluto.analysis.maps.tiles import record_for
from napari_pluto.analysis.score.areas import LEFT_OUT
from napari_pluto.project.project import Project
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.maps.store import write_record
from napari_pluto.storage.maps.tissue_map import TissueMap
from napari_pluto.storage.nuclei.columns import KEY_COLUMNS, ObjectFeatures, keys_of
from napari_pluto.storage.nuclei.score_settings import ScoreSettings, write_settings
from napari_pluto.storage.nuclei.stains import DAB, HAEMATOXYLIN, Stains
from napari_pluto.storage.nuclei.table import ABSORBANCE_COLUMNS, MEASUREMENTS_FOLDER, CellTypePredictions
from napari_pluto.storage.objects.shape_measures import SHAPE_COLUMNS
from napari_pluto.storage.objects.store import open_store

TYPES = ("tumour", "lymphocyte", "stromal")
MOVES = (0.1, 0.22, 0.06, 0.16, 0.2)
"""Of the 1+ threshold, which ends where it began."""
DISTANCES_UM = (20, 80, 10, 120, 50)


def prepare(folder: Path, count: int) -> None:
    slide = build_slide(folder / "large.tif", SIDE_PX, MPP)
    store_folder, side = repeat(slide, segment_sample(slide, folder), folder / "all", count, 1)
    store, random = open_store(store_folder), np.random.default_rng(0)
    for tile in store.tiles():
        objects = store.read_columns(tile, KEY_COLUMNS)
        is_brown = random.random(len(objects)) < 0.6 * objects.centres[:, 0] / side
        dab = np.where(is_brown, random.uniform(0.1, 1, len(objects)), random.normal(0.03, 0.05, len(objects)))
        columns = dict(zip(ABSORBANCE_COLUMNS, (np.outer(dab, DAB) + 0.4 * np.array(HAEMATOXYLIN)).T, strict=True))
        columns |= {name: random.random(len(objects)) for name in SHAPE_COLUMNS}
        columns = {name: values.astype(np.float32) for name, values in columns.items()}
        ObjectFeatures(store, MEASUREMENTS_FOLDER).add(tile, keys_of(objects), columns)
    opened, halves = (
        Project.open(folder / "all").store(pluto.open_slide(slide)),
        [shapely.box(x, 0, x + side / 2, side) for x in (0, side / 2)],
    )
    hole = NamedRegion(shapely.Point(side / 4, side / 4).buffer(side / 20), "Fold", LEFT_OUT)
    regions = [NamedRegion(halves[0], "Left"), NamedRegion(halves[1], "Right"), hole]
    opened.corrections().change_regions(regions)
    tissue_map = TissueMap(opened.folder, record_for(opened, SHIPPED_HEAD))
    write_record(opened.folder, tissue_map.record)
    with_nests(tissue_map, max(tissue_map.tiles_under(shapely.box(0, 0, side, side)))[0] + 2)
    write_settings(opened.folder, ScoreSettings(has_dab=True, stains=Stains()))


def view(folder: Path, screenshot: Path | None) -> None:
    from qtpy.QtCore import QPoint, Qt
    from qtpy.QtTest import QTest
    from viewer_latency import pause, wait_until

    from napari_pluto.plugin.compat.window import canvas_widget
    from napari_pluto.plugin.dock.launch import open_viewer

    panel = open_viewer([], folder / "all", "cpu")
    viewer, tab, camera = panel.controller.viewer, panel.scoring, panel.controller.viewer.scene.camera
    viewer.window.resize(1366, 768)
    panel.controller.warm_up = lambda *_: None  # The model would load on the cores that are being timed.
    panel.controller.open(folder / "large.tif")
    wait_until(lambda: panel.controller.current is not None)
    document = panel.controller.current
    wait_until(lambda: not document.is_loading)
    keys = np.concatenate(
        [keys_of(document.nuclei.store.read_columns(tile, KEY_COLUMNS)) for tile in document.nuclei.store.tiles()]
    )
    types = CellTypePredictions(
        keys, np.random.default_rng(0).choice(3, len(keys), p=[0.6, 0.2, 0.2]), TYPES, tumour=TYPES[0]
    )
    tab.types.types = lambda *_: types
    hotspots, cells = tab.display.hotspots, tab.picking.table

    def timed(name: str, act: Callable[[], None]) -> None:
        began = time.perf_counter()
        act()
        acting, works = time.perf_counter() - began, (hotspots.mapping, hotspots.searching, cells.sorting)
        seconds, stall = wait_until(lambda: tab.is_settled and not any(work.is_running for work in works))
        print(f"{name:28}{acting + seconds:5.1f} s, with a longest stall of {max(acting, stall) * 1000:.0f} ms")

    timed(f"Loading {len(keys):,} nuclei", lambda: panel.show_tab("Score"))
    tab.state.change_settings(thresholds=ScoreSettings().thresholds)
    table, spatial = tab.state.scoring.table, tab.display.spatial

    def move(histogram: Any, threshold: float) -> np.ndarray:
        """By the clock, and in this thread's processor time, which other programs do not lengthen."""
        before, began = tab.caption.text(), np.array([time.perf_counter(), time.thread_time()])
        place = QPoint(round(histogram.place_of(threshold)), 10)
        QTest.mousePress(histogram, Qt.MouseButton.LeftButton, pos=place)
        wait_until(lambda: tab.caption.text() != before and tab.is_settled)
        QTest.qWait(0)  # Whatever is waiting to be painted.
        spent = [time.perf_counter(), time.thread_time()] - began
        QTest.mouseRelease(histogram, Qt.MouseButton.LeftButton, pos=place)
        pause(0.7)
        return spent

    frames = []
    canvas_widget(viewer).frameSwapped.connect(lambda: frames.append(1))

    def sweep(histogram: Any = tab.display.positivity.histogram, moves: tuple[float, ...] = MOVES) -> None:
        # Just before a level gives way to the next, the most of it is in view.
        for screen_mpp in 0.98 * MPP * 4.0 ** np.arange(5):
            camera.center, camera.zoom = (0, table.y.mean() * MPP, table.x.mean() * MPP), 1 / screen_mpp
            pause(1)
            frames.clear()
            clock, processor = 1000 * np.array([move(histogram, each) for each in moves]).T
            if len(frames) < len(moves):
                raise RuntimeError("A move was not drawn.")
            line = f"{np.median(clock):4.0f} ms, worst {clock.max():4.0f} ms"
            line += f"; on the processor {np.median(processor):.0f} and {processor.max():.0f} ms"
            print(f"  {screen_mpp:6.2f} µm a screen pixel: median {line}")

    print("From moving a threshold until the view and the scores are drawn:")
    sweep()
    timed("Showing compartments", lambda: tab.display.switch_to("Spatial"))
    timed("Showing distances", spatial.fold.button.click)
    timed("Filtering by distance", spatial.distances.fields["within_um"][0].click)
    print("From moving the distance:")
    sweep(spatial.distances.plot, DISTANCES_UM)
    tab.state.change_settings(within_um=None)
    tab.display.switch_to("Positivity")
    timed("Listing the cells", tab.cells_button.click)
    timed("Sorting them by DAB", lambda: cells.sortByColumn(4, Qt.SortOrder.DescendingOrder))
    print("With the cells listed:")
    sweep()
    if screenshot:
        viewer.screenshot(str(screenshot), canvas_only=False, flash=False)
    timed("Going to the last cell", lambda: cells.selectRow(len(table) - 1))
    timed("Colouring by area", lambda: tab.display.switch_to("Measures"))
    timed("Drawing a heatmap", lambda: tab.display.switch_to("Hotspots"))
    timed("Finding hotspots", hotspots.find_button.click)
    print(f"The viewer's peak memory: {peak_mb():.0f} MB")
    panel.close()
    viewer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a folder for the made slide and results, which later runs reuse")
    parser.add_argument("--screenshot", type=Path, help="a PNG file for the window")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (where := options.keep or Path(scratch)).mkdir(exist_ok=True)
        if not any(where.glob("all/*/*/scoring/settings.json")):
            apart(prepare, where, options.count)
        view(where, options.screenshot)
