"""CPU time and peak memory of converting and importing large annotation files.

usage: python benchmarks/performance/annotation_files.py [COUNT...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import shapely
import tifffile

import napari_pluto as pluto

SPACING, CORNERS, TILE = 30, 16, 1024


def detections(count, across):
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    ring = (9 * np.column_stack([np.cos(angles), np.sin(angles)])).round(2)
    for number in range(count):
        shape = shapely.polygons(ring + SPACING * (np.array(divmod(number, across)) + 0.5))
        yield pluto.Annotation(shape, "Tumor", (200, 0, 0), "detection", measurements={"area": 60.5, "od": 0.31})


def write_blank_slide(path, side):
    from imagecodecs import jpeg_encode

    tile = jpeg_encode(np.full((TILE, TILE, 3), 240, np.uint8))
    tiles = (tile for _ in range((-(-side // TILE)) ** 2))
    tifffile.imwrite(path, tiles, shape=(side, side, 3), dtype="uint8", tile=(TILE, TILE), compression="jpeg")


def measure(name, folder, *arguments):
    command = [Path(sys.executable).with_name("napari-pluto"), "annotations", *arguments]
    process = subprocess.Popen(command, cwd=folder, env=os.environ | {"PLUTO_HOME": folder}, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    size_mb = Path(folder, arguments[0]).stat().st_size / 1e6
    print(f"  {name} ({size_mb:.0f} MB): {usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB")


def main():
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        print(f"{count:,} detections of {CORNERS} corners", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            across = int(count**0.5) + 1
            pluto.write_annotations(detections(count, across), Path(folder, "a.geojson"))
            write_blank_slide(Path(folder, "a.tif"), across * SPACING)
            measure("GeoJSON to ASAP", folder, "a.geojson", "--to", "a.xml")
            measure("ASAP to GeoJSON", folder, "a.xml", "--to", "b.geojson")
            measure("Import", folder, "a.geojson", "--slide", "a.tif", "--mpp", "0.5", "--import-as", "objects")


if __name__ == "__main__":
    main()
