"""Which pages of a TIFF are levels of one picture. tifffile goes by sizes alone, and so mixes scenes and levels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tifffile import PHOTOMETRIC, TiffFile

from napari_pluto.slide.formats.channels import depth_shift
from napari_pluto.slide.formats.likeness import MOST_COMPARED_REDUCTION, has_proportions, is_reduction
from napari_pluto.slide.formats.reduced_levels import Size, TiledLevel, without_padding
from napari_pluto.slide.formats.resolution import tagged_downsample
from napari_pluto.slide.formats.tiff.colours import JPEGS, TileColours, tile_colours
from napari_pluto.slide.formats.tiff.level import tiff_level, tiled_level

_MOST_TRIED = 4
_MOST_STRIPPED_REDUCTION = 4.5
"""A page in strips that is smaller still is a thumbnail."""


def stored_levels(path: Path, stacks: Sequence[Sequence[Any]], colours: Sequence[TileColours]) -> list[TiledLevel]:
    key = stacks[0][0].keyframe
    gives_rgb = key.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) or key.compression in JPEGS
    shift = depth_shift(tiff_level(path, stacks[-1], colours[-1])) if gives_rgb and key.dtype.itemsize > 1 else 8
    return [
        replace(
            tiled_level(path, stack, each, shift),
            downsample=tagged_downsample(each.key, key) if each.key.is_tiled else 1,
        )
        for stack, each in zip(stacks, colours, strict=True)
    ]


def plain_pyramids(path: Path, file: TiffFile, key: Any) -> list[list[Any]]:
    """The pages of each picture that has samples like those of `key`, in the file's order."""
    pages = (page for series in file.series for level in series.levels for page in level.pages if page is not None)
    alike: list[Any] = [page for page in pages if page.keyframe and (page.axes, page.dtype) == (key.axes, key.dtype)]
    pyramids: list[list[Any]] = []
    for page in sorted(alike, key=lambda page: (-page.size, page.offset)):
        is_marked = page.keyframe.is_reduced or page.keyframe.is_subifd
        fitting = [each for each in pyramids if _could_follow(page, each, is_marked)]
        fitting.sort(key=lambda each: (each[0].offset > page.offset, abs(each[0].offset - page.offset)))
        if is_marked and len(fitting) == 1 and page.keyframe.is_tiled and _is_proportional(page, fitting[0]):
            fitting[0].append(page)
        elif found := next((each for each in fitting[:_MOST_TRIED] if _ends_in_a_level(path, [*each, page])), None):
            found.append(page)
        elif not (is_marked and pyramids):
            pyramids.append([page])
    return sorted(pyramids, key=lambda each: each[0].offset)


def _size(page: Any) -> Size:
    return page.keyframe.imagewidth, page.keyframe.imagelength


def _is_proportional(page: Any, pyramid: list[Any]) -> bool:
    return has_proportions(_size(pyramid[0]), _size(page))


def _could_follow(page: Any, pyramid: list[Any], is_marked: bool) -> bool:
    key, (width, height) = page.keyframe, _size(page)
    reduction = _size(pyramid[-1])[0] / width
    if page.size >= pyramid[-1].size or not (is_marked or _size(pyramid[0])[0] >= 1.2 * width):
        return False
    if not key.is_tiled:
        return _is_proportional(page, pyramid) and reduction <= _MOST_STRIPPED_REDUCTION
    may_be_padded = not (width % key.tilewidth or height % key.tilelength)
    return _is_proportional(page, pyramid) or (may_be_padded and reduction <= MOST_COMPARED_REDUCTION)


def _ends_in_a_level(path: Path, pages: list[Any]) -> bool:
    levels = without_padding(stored_levels(path, [[page] for page in pages], list(map(tile_colours, pages))))
    return len(levels) == len(pages) and is_reduction(levels[-2].level, levels[-1].level)
