"""A file's several images: which are scans of tissue, and those laid side by side as one slide."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Pixels
from napari_pluto.geometry import Box
from napari_pluto.slide.faults import focal_stack
from napari_pluto.slide.formats.likeness import ALIKE, is_reduction, likeness
from napari_pluto.slide.identity import PixelSource, described
from napari_pluto.slide.misread import SCENES, Misread
from napari_pluto.slide.slide import LARGE_PIXELS, Level, Scan, level_for, require_readable, resample

_OTHER_PICTURE = re.compile(r"(?<![a-z])(label|macro|overview|thumbnail|preview|mask)(?![a-z])", re.IGNORECASE)
_LARGEST_MACRO_PIXELS = 16_000_000
_MOST_COARSER = 4.2
"""Than the largest scene, as a 10× scan is than a 40× one. Macro pictures are coarser by far."""
_GAP_UM = 200
"""Wider than any gap that is filled in as tissue."""
_STEP = 256
_MOST_REDUCTION = 16


@dataclass(frozen=True)
class Candidate:
    """An image beside the file's largest."""

    name: str
    width: int
    height: int
    mpp: float | None
    open: Callable[[], Scan]


def with_scenes(
    path: Path, main: Scan, main_name: str, candidates: Sequence[Candidate], are_pages: bool = False
) -> Scan:
    """The largest scene stays at (0, 0), and the others follow it in rows, at its resolution.

    `are_pages` says that no metadata declares them separate images, so they are scenes only if they plainly differ.
    """
    full, scenes, unplaced = main.levels[0], [main], 0
    for each in candidates:
        # Converters begin every image's name with the file's, which may hold any word.
        if len(_OTHER_PICTURE.findall(each.name)) > len(_OTHER_PICTURE.findall(main_name)):
            continue
        is_large = each.width * each.height > _LARGEST_MACRO_PIXELS
        if main.mpp and each.mpp:
            is_scene = is_large or each.mpp <= _MOST_COARSER * main.mpp
        else:
            is_scene = is_large or 10 * each.width * each.height >= full.width * full.height
        if is_scene and not _is_reduction(scan := each.open(), main):
            if bool(main.mpp) == bool(each.mpp):
                scenes.append(scan)
            else:
                unplaced += 1
    if planes := sum(_is_focal_plane(scan.levels[0], full, are_pages) for scan in scenes[1:]):
        raise focal_stack(path, 1 + planes)
    notes = [f"{path.name} holds {len(scenes)} scenes, which are laid side by side as one slide."] * (len(scenes) > 1)
    if unplaced:
        notes.append(
            f"Images in {path.name} that are left out, since only some record a resolution: {unplaced}. "
            "Give any that are scans as files of their own."
        )
    return replace(_side_by_side(scenes) if len(scenes) > 1 else main, warning=" ".join(notes))


def _is_reduction(scan: Scan, main: Scan) -> bool:
    """Some converters store each level of a pyramid as an image of its own."""
    small, reduction = scan.levels[0], main.levels[0].width / scan.levels[0].width
    return reduction >= 1.5 and is_reduction(level_for(main.levels, reduction), small)


def _is_focal_plane(level: Level, full: Level, is_page: bool) -> bool:
    if (level.width, level.height) != (full.width, full.height):
        return False
    return is_reduction(full, level) if is_page else ALIKE < (likeness(full, level) or 0) < 1


def _side_by_side(scenes: list[Scan]) -> Scan:
    main, boxes = scenes[0], _places(scenes)
    width, height = int(max(box.right for box in boxes)), int(max(box.bottom for box in boxes))
    placed = list(zip(scenes, boxes, strict=True))
    # Where a scene lacks coarse levels, so does the slide, which then gets an overview.
    coarsest = min(
        (
            _MOST_REDUCTION * box.width / scan.levels[-1].width
            for scan, box in placed
            if scan.levels[-1].width * scan.levels[-1].height > LARGE_PIXELS
        ),
        default=math.inf,
    )
    downsamples = [main.levels[0].width / level.width for level in main.levels]
    levels = [_level(placed, (width, height), each) for each in downsamples if each == 1 or each <= coarsest]
    sources = [scan.source for scan in scenes]
    source = PixelSource(
        list(dict.fromkeys(file for each in sources for file in each.files)),
        lambda: (part for scan, box in placed for part in (described(*map(int, box)), *scan.source.parts())),
        lambda: (file for each in sources for file in each.chunk_files()),
        main.source.released_files,
        main.source.other_files,
    )

    def misread() -> Misread:
        first = main.misread()
        size = first.size or (main.levels[0].width, main.levels[0].height)
        return replace(first, causes=(*first.causes, SCENES), size=size)

    return replace(main, levels=tuple(levels), source=source, misread=misread)


def _places(scenes: list[Scan]) -> list[Box]:
    mpp = scenes[0].mpp
    scales = [scan.mpp / mpp if scan.mpp and mpp and abs(scan.mpp / mpp - 1) > 0.005 else 1 for scan in scenes]
    sizes = [
        (round(scan.levels[0].width * scale), round(scan.levels[0].height * scale))
        for scan, scale in zip(scenes, scales, strict=True)
    ]
    gap = _GAP_UM / (mpp or 0.25)
    row_width = 2 * math.sqrt(sum((width + gap) * (height + gap) for width, height in sizes))
    boxes, left, top = list[Box](), 0, 0
    for width, height in sizes:
        if left and left + width > row_width:
            left, top = 0, math.ceil((max(box.bottom for box in boxes) + gap) / _STEP) * _STEP
        boxes.append(Box(left, top, left + width, top + height))
        left = math.ceil((left + width + gap) / _STEP) * _STEP
    return boxes


def _level(placed: list[tuple[Scan, Box]], full: tuple[int, int], downsample: float) -> Level:
    width, height = (max(1, round(side / downsample)) for side in full)
    boxes = [box.scaled(width / full[0], height / full[1]) for _, box in placed]
    sources = [
        level_for(scan.levels, scan.levels[0].width / box.width) for (scan, _), box in zip(placed, boxes, strict=True)
    ]

    def read(rows: slice, columns: slice) -> Pixels:
        require_readable(columns.stop - columns.start, rows.stop - rows.start)
        pixels = np.full((rows.stop - rows.start, columns.stop - columns.start, 3), 255, np.uint8)
        for source, box in zip(sources, boxes, strict=True):
            left, right = max(columns.start, round(box.left)), min(columns.stop, round(box.right))
            top, bottom = max(rows.start, round(box.top)), min(rows.stop, round(box.bottom))
            if left < right and top < bottom:
                part = Box(left - box.left, top - box.top, right - box.left, bottom - box.top)
                on_source = part.scaled(source.width / box.width, source.height / box.height)
                pixels[top - rows.start : bottom - rows.start, left - columns.start : right - columns.start] = resample(
                    source, on_source, right - left, bottom - top
                )
        return pixels

    return Level(width, height, read, piecewise=all(source.piecewise for source in sources))
