"""Glands on slides that are assembled from GlaS images: two tile sizes, time beside nuclei, and memory.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/glands.py [tiles] [speed] [memory] [--head HEAD]
"""

import argparse
import os
import resource
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scaling import in_fresh_process

import napari_pluto as pluto
from napari_pluto.analysis.segment.plan import grid_for
from napari_pluto.analysis.segment.tiles import segment_grid, warm_segmenter
from napari_pluto.models.cards import find_head
from napari_pluto.storage.objects.outlines import rasterise
from pluto_training.instances.scoring.metrics import instance_scores

MPP = 0.62
_TILE = 512


def build_slide(path: Path, side_px: int) -> Path:
    """A mosaic of test images, each beside its mirror images, so that glands run on across their edges."""
    files = sorted((Path(os.environ["PLUTO_DATA"]) / "glands" / "glas").glob("test?/images/*.jpg"))
    images = [image for image in map(Image.open, files) if min(image.size) >= _TILE]
    count = side_px // _TILE
    chosen = dict(zip(np.ndindex(-(-count // 2), -(-count // 2)), cycle(images)))

    def tiles():
        for row, column in np.ndindex(count, count):
            pixels = np.asarray(chosen[row // 2, column // 2])[:_TILE, :_TILE]
            yield np.ascontiguousarray(pixels[:: (-1) ** row, :: (-1) ** column])

    resolution = {"resolution": (10_000 / MPP,) * 2, "resolutionunit": "centimeter"}
    shape = (count * _TILE, count * _TILE, 3)
    tifffile.imwrite(path, tiles(), shape=shape, dtype=np.uint8, tile=(_TILE, _TILE), compression="jpeg", **resolution)
    return path


def compare_tiles(folder: Path, head: str) -> None:
    slide = pluto.open_slide(build_slide(folder / "tiles.tif", 4096))
    segmenter, maps = warm_segmenter(find_head(head), "auto"), []
    for side in (384, 960):
        grid = grid_for(slide, segmenter.card, side)
        glands = segment_grid(slide, grid, segmenter)
        whole = pluto.Box(0, 0, slide.width, slide.height)
        maps.append(rasterise(glands.polygons(), np.arange(1, len(glands) + 1), whole, (slide.height, slide.width)))
        first, last = np.split(glands.bounds // (grid.side * grid.scale), 2, axis=1)
        print(f"Tiles of {grid.side} px: {len(glands)} glands, {(first != last).any(axis=1).sum()} across seams")
    print(f"PQ between them: {instance_scores(*maps)['pq']:.3f}")


def run(slide: Path, head: str) -> tuple[float, float, int, float]:
    """Seconds and CPU seconds for each mm² from the file to stored polygons, the objects, and peak gigabytes."""
    warm_segmenter(find_head(head), "auto")
    opened = pluto.open_slide(slide)
    began = np.array([time.perf_counter(), time.process_time()])
    found = pluto.segment(opened, head, out=slide.parent)
    seconds = ([time.perf_counter(), time.process_time()] - began) / (opened.width * opened.height * (MPP / 1000) ** 2)
    found.export(slide.with_suffix(".geojson"))
    return *seconds, len(found), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def report(folder: Path, side_px: int, head: str) -> None:
    # A child inherits its parent's peak memory, so the parent builds nothing.
    slide = in_fresh_process(build_slide, Path(tempfile.mkdtemp(dir=folder)) / "slide.tif", side_px)
    results_table = "{:.2f} s/mm² ({:.2f} of CPU time), {:,} objects, {:.2f} GB".format(
        *in_fresh_process(run, slide, head)
    )
    print(f"{head} on {(side_px * MPP / 1000) ** 2:.0f} mm²: {results_table}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["tiles", "speed", "memory"])
    parser.add_argument("--head", default="glands")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if "speed" in arguments.parts:
            for each in ("nuclei", arguments.head):
                report(Path(name), 9 * _TILE, each)
        if "memory" in arguments.parts:
            for side in (9 * _TILE, 20 * _TILE):
                report(Path(name), side, arguments.head)
        if "tiles" in arguments.parts:
            in_fresh_process(compare_tiles, Path(name), arguments.head)
