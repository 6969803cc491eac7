"""Slides of any size, made from real breast tissue.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/large_slides.py OUT.tif SIDE_PX [TISSUE_MM2]
"""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

_TILE = 512
_SOURCE_MPP = 0.25
_GLASS = 243
_STEP = 4
_COARSEST_SIDE = 4096


def build_slide(
    path: Path, side_px: int, mpp: float = 0.25, tissue_mm2: float | None = None, is_ihc: bool = False
) -> Path:
    """Write a square JPEG BigTIFF with levels 4× apart. With `tissue_mm2`, a centred square is tissue, amid glass.

    The tissue repeats, so each different tile is encoded and stored once: 200,000 px a side takes about 25 MB.
    """
    tissue_px = side_px if tissue_mm2 is None else round(1000 * math.sqrt(tissue_mm2) / mpp)
    if tissue_px > side_px:
        raise ValueError(f"{tissue_mm2:g} mm² of tissue needs a side of {tissue_px} px.")
    start, pattern, factor = (side_px - tissue_px) // 2, _pattern(mpp, is_ihc), 1
    sources = []
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        while True:
            side = math.ceil(side_px / factor)
            tiles, firsts = _tiles(pattern, side, start / factor, (start + tissue_px) / factor)
            file.write(
                tiles,
                shape=(side, side, 3),
                dtype=np.uint8,
                tile=(_TILE, _TILE),
                photometric="ycbcr",
                compression="jpeg",
                subsampling=(2, 2),
                subfiletype=int(factor > 1),
                resolution=(10_000 / (mpp * factor),) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )
            sources.append(firsts)
            if side <= _COARSEST_SIDE:
                break
            pattern, factor = np.asarray(Image.fromarray(pattern).reduce(_STEP)), factor * _STEP
    with tifffile.TiffFile(path, mode="r+b") as file:
        for page, firsts in zip(file.pages, sources, strict=True):
            for name, values in (("TileOffsets", page.dataoffsets), ("TileByteCounts", page.databytecounts)):
                page.tags[name].overwrite(np.take(values, firsts).tolist(), dtype="Q")
    return path


def _pattern(mpp: float, is_ihc: bool) -> np.ndarray:
    """A region beside its mirror images, which repeats without a seam. Its sides are whole tiles."""
    data = Path(os.environ["PLUTO_DATA"])
    if is_ihc:
        paths = sorted(data.glob("ihc/bcdata/valid/images/*"))
        fields = np.stack([Image.open(paths[at % len(paths)]) for at in range(16)])
        region = Image.fromarray(np.vstack([np.hstack(row) for row in np.split(fields, 4)]))
    else:
        region = Image.open(data / "regions" / "bcss" / "images" / "1019.jpg")
    # Cut at the source's resolution, so that nuclei keep their size in microns.
    width, height = (int(length * _SOURCE_MPP / mpp) // (_TILE // 2) * (_TILE // 2) for length in region.size)
    box = (0, 0, width * mpp / _SOURCE_MPP, height * mpp / _SOURCE_MPP)
    pixels = np.asarray(region.resize((width, height), Image.Resampling.LANCZOS, box))
    return np.pad(pixels, ((0, height), (0, width), (0, 0)), "symmetric")


def _tiles(pattern: np.ndarray, side: int, start: float, end: float) -> tuple[Iterator[bytes], np.ndarray]:
    """A level's encoded tiles, of which repeats are empty, and for each tile the number of the first like it."""
    places = np.arange(math.ceil(side / _TILE) * _TILE).reshape(-1, _TILE)
    is_tissue = (places + 0.5 >= start) & (places + 0.5 < end)
    # For each row or column of pixels, the pattern's own; or -1, where glass is added to the pattern.
    rows, columns = (np.where(is_tissue, places % length, -1) for length in pattern.shape[:2])
    pattern = np.pad(pattern, ((0, 1), (0, 1), (0, 0)), constant_values=_GLASS)
    firsts = (_first_alike(rows)[:, None] * len(places) + _first_alike(columns)).ravel()

    def encoded() -> Iterator[bytes]:
        for number, first in enumerate(firsts):
            if number == first:
                row, column = divmod(number, len(places))
                yield imagecodecs.jpeg8_encode(pattern[np.ix_(rows[row], columns[column])], level=90, subsampling="420")
            else:
                yield b""

    return encoded(), firsts


def _first_alike(lines: np.ndarray) -> np.ndarray:
    _, firsts, kinds = np.unique(lines, axis=0, return_index=True, return_inverse=True)
    return firsts[kinds]


if __name__ == "__main__":
    build_slide(Path(sys.argv[1]), int(sys.argv[2]), tissue_mm2=float(sys.argv[3]) if sys.argv[3:] else None)
