"""A million real outlines on a 200,000 px slide: reopening, drawing, panning, correcting and export.

PLUTO_DATA=... xvfb-run -a -s "-screen 0 1600x1000x24" \\
    .venv/bin/python benchmarks/performance/million_nuclei.py [--help]

Segmenting, viewing and each export have their own process, so that each one's peak memory is its own.
The outlines repeat with another period than the slide's pixels do, so only the first few lie on their nuclei.
"""

import argparse
import math
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from large_slides import build_slide

import napari_pluto as pluto
from napari_pluto.project.project import store_for
from napari_pluto.storage.objects.objects import measure
from napari_pluto.storage.objects.store import ObjectStore, StoredTile, open_store, store_in

SIDE_PX, MPP = 200_000, 0.25
PATTERN_TILES = 3
"""Along each side of the tissue that is segmented and repeated."""
WINDOW = (1600, 1000)
EDITED_PLACES = 6


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def tile_px(store: ObjectStore) -> int:
    return round(store.manifest.tile_side * store.manifest.head_mpp / MPP)


def segment_sample(slide: Path, folder: Path) -> Path:
    """A few tiles at the slide's corner. Returns their store's folder."""
    side = tile_px(pluto.segment(slide, region=shapely.box(0, 0, 1, 1), out=folder).store) * PATTERN_TILES
    return pluto.segment(slide, region=shapely.box(0, 0, side, side), out=folder).store.folder


def repeat(slide: Path, sample_folder: Path, out: Path, count: int, crowding: int) -> tuple[Path, float]:
    """Fill a square at the slide's corner with `count` nuclei. Returns its store's folder, and its side in pixels."""
    sample = open_store(sample_folder)
    store, side = store_in(store_for(slide, out).folder, sample.manifest), tile_px(sample)
    pattern = {}
    for tile in product(range(PATTERN_TILES), repeat=2):
        polygons = shapely.transform(
            sample.read(tile).objects.polygons(), lambda xy, at=tile: xy - np.multiply(at, side)
        )
        turns = [lambda xy: xy, lambda xy: side - xy, lambda xy: xy[:, ::-1], lambda xy: side - xy[:, ::-1]]
        pattern[tile] = np.concatenate([shapely.transform(polygons, turn) for turn in turns[:crowding]])
    columns = math.ceil(math.sqrt(count / np.mean([len(each) for each in pattern.values()])))
    for number in range(2 * columns**2):
        row, column = divmod(number, columns)
        polygons = pattern[column % PATTERN_TILES, row % PATTERN_TILES][:count]
        corner = np.array([column, row]) * side
        polygons = shapely.transform(polygons, lambda xy, corner=corner: (xy + corner).round(2))
        store.write((column, row), StoredTile(measure(polygons, "nucleus", MPP, 1 + number * 100_000), None))
        count -= len(polygons)
        if not count:
            break
    return store.folder, columns * side


def export(store_folder: Path, path: Path) -> str:
    began = time.perf_counter()
    pluto.Segmentation(open_store(store_folder)).export(path)
    seconds, size = time.perf_counter() - began, path.stat().st_size
    path.unlink()
    return f"{seconds:.1f} s, {size / 1e6:,.0f} MB written, peak memory {peak_mb():.0f} MB"


def view(slide: Path, out: Path, side: float, count: int) -> None:
    from viewer_latency import pause, wait_until

    from napari_pluto.plugin.compat.window import canvas_widget
    from napari_pluto.plugin.dock.launch import open_viewer
    from napari_pluto.plugin.layers import overlay

    panel = open_viewer([], out, "cpu")
    viewer, camera = panel.controller.viewer, panel.controller.viewer.scene.camera
    viewer.window.resize(*WINDOW)
    # The model would load meanwhile, on the cores that are being timed.
    panel.controller.warm_up = lambda analysis: None
    pause(1)

    def reopen() -> Any:
        viewer.layers.clear()
        pause(0.5)
        began = time.perf_counter()
        document = panel.controller.open(slide)
        opened = time.perf_counter() - began
        wait_until(lambda: document.nuclei.count == count and not document.is_loading)
        canvas_widget(viewer).repaint()
        print(f"{time.perf_counter() - began:.2f} s, of which {opened:.2f} s to open the slide")
        return document

    print("Reopening: ", end="")
    reopen()
    next(out.rglob("index-*")).unlink()
    print("Reopening without the index: ", end="")
    document = reopen()

    print(
        f"A {viewer.canvas.size[1]} × {viewer.canvas.size[0]} px canvas. Overlay from a cold cache, worst of 3 places:"
    )
    random, worst = np.random.default_rng(0), 0.0
    # Just before a level gives way to the next, the most of it is in view.
    for screen_mpp in 0.98 * MPP * 2.0 ** np.arange(9):
        times = []
        for centre in random.uniform(0.3, 0.7, (3, 2)) * side * MPP:
            camera.center, camera.zoom = (0, *centre), 1 / screen_mpp
            pause(0.2)
            document.nuclei.overlay.drop_drawings()
            overlay.forget_tiles()
            began = time.perf_counter()
            document.nuclei.outlines.refresh(extent=False, thumbnail=False)
            times.append(time.perf_counter() - began)
        worst = max(worst, *times)
        print(f"  {screen_mpp:6.2f} µm a screen pixel: {max(times) * 1000:4.0f} ms")
    print(f"Worst viewport: {worst * 1000:.0f} ms")

    def pan(screen_mpp: float, is_shown: bool) -> float:
        document.nuclei.show_outlines(is_shown)
        camera.center, camera.zoom = (0, side * MPP / 2, side * MPP / 3), 1 / screen_mpp
        pause(0.5)
        stalls = []
        for _ in range(20):
            end = time.perf_counter() + 0.05
            camera.center = np.add(camera.center, (0, 0, 40 * screen_mpp))
            stalls.append(wait_until(lambda end=end: time.perf_counter() > end)[1])
        return max(stalls)

    print("Longest stall while panning:")
    for screen_mpp in (0.24, 0.98, 3.9, 15.7):
        shown, bare = pan(screen_mpp, True), pan(screen_mpp, False)
        print(f"  {screen_mpp:6.2f} µm a screen pixel: {shown * 1000:4.0f} ms; {bare * 1000:4.0f} ms with no overlay")
    print(f"The viewer's peak memory: {peak_mb():.0f} MB")
    panel.close()
    viewer.close()


def correct(slide: Path, out: Path, side: float, count: int) -> None:
    """Each edit is made with the mouse, and timed from the button's release until the canvas has been drawn."""
    from edit_latency import time_edits
    from viewer_latency import pause, wait_until

    from napari_pluto.plugin.dock.launch import open_viewer

    panel = open_viewer([], out, "cpu")
    panel.controller.viewer.window.resize(*WINDOW)
    panel.controller.warm_up = lambda analysis: None
    document = panel.controller.open(slide)
    wait_until(lambda: document.nuclei.count == count and not document.is_loading)
    pause(1)
    time_edits(panel, np.random.default_rng(0).uniform(0.2, 0.8, (EDITED_PLACES, 2)) * side)
    panel.close()
    panel.controller.viewer.close()


def main(folder: Path, count: int, crowding: int, only_edits: bool) -> None:
    slide = apart(build_slide, folder / "large.tif", SIDE_PX, MPP)
    sample = apart(segment_sample, slide, folder)
    store, side = apart(repeat, slide, sample, folder / "all", count, crowding)
    print(
        f"{count:,} nuclei in {len(open_store(store).tiles()):,} tiles, {count / (side * MPP / 1000) ** 2:,.0f} a mm²"
    )
    if not only_edits:
        apart(view, slide, folder / "all", side, count)
        tenth, _ = apart(repeat, slide, sample, folder / "tenth", count // 10, crowding)
        for suffix, (number, each) in product(("geojson", "csv"), ((count // 10, tenth), (count, store))):
            print(f"Export of {number:,} as {suffix}: {apart(export, each, folder / f'out.{suffix}')}")
    apart(correct, slide, folder / "all", side, count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--crowding", type=int, choices=range(1, 5), default=1, help="copies of a tile's nuclei in it")
    parser.add_argument("--only-edits", action="store_true", help="time corrections alone")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(parser.parse_args()))
