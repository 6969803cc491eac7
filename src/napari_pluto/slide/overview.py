"""Coarse levels for a large slide that lacks them, built once and cached by the slide's identity."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, product
from pathlib import Path

from tifffile import TiffFile, imwrite

from napari_pluto.arrays import Pixels
from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import Box
from napari_pluto.locations import cache_dir
from napari_pluto.progress import SILENT, Progress
from napari_pluto.slide.formats.tiff.level import tiff_level
from napari_pluto.slide.slide import LARGE_PIXELS, Level, Slide, resample

BUILDING_OVERVIEW = "Building an overview"
FORMAT_VERSION = 2
_FACTOR = 4
_TILE = 512
_COARSEST_SIDE = 2048


def needs_overview(slide: Slide) -> bool:
    """Whether even the coarsest level is too large to read whole in a moment."""
    return slide.levels[-1].width * slide.levels[-1].height > LARGE_PIXELS


def build_overview(slide: Slide, progress: Progress = SILENT, title: str = BUILDING_OVERVIEW) -> Slide:
    """The slide with coarse levels. `title` names the stage. Stopping it leaves no part of an overview behind."""
    if not needs_overview(slide):
        return slide
    files = _files(slide, slide.identity(progress))
    if not needs_overview(cached := _with_levels(slide, files)):
        return cached
    total, done = sum(-(-height // _TILE) * -(-width // _TILE) for height, width in files.values()), count(1)

    def tiles(finer: Level, height: int, width: int) -> Iterator[Pixels]:
        for top, left in product(range(0, height, _TILE), range(0, width, _TILE)):
            box = Box(left, top, min(left + _TILE, width), min(top + _TILE, height))
            on_finer = box.scaled(finer.width / width, finer.height / height)
            pixels = resample(finer, on_finer, int(box.width), int(box.height))
            progress.stage(title, next(done), total)
            yield pixels

    progress.stage(title, 0, total)
    try:
        # The files are closed before any is renamed, and none is renamed until all are written.
        with ExitStack() as renames, ExitStack() as opened:
            finer = slide.levels[-1]
            for path, shape in files.items():
                scratch = renames.enter_context(replacing(path))
                _write(scratch, shape, tiles(finer, *shape))
                finer = tiff_level(path, [opened.enter_context(TiffFile(scratch)).pages.first])
    except OSError as error:
        # Another process may have built it meanwhile and have it open, and Windows then refuses to replace it.
        if not needs_overview(cached := _with_levels(slide, files)):
            return cached
        raise PlutoError(
            f"The overview could not be saved ({one_line(error)}). Make room, or set PLUTO_HOME to another folder."
        ) from error
    return _with_levels(slide, files)


def with_cached_overview(slide: Slide) -> Slide:
    """The slide with its overview, if that is built and can be found without hashing the slide."""
    identity = slide.known_identity() if needs_overview(slide) else None
    return _with_levels(slide, _files(slide, identity)) if identity else slide


def _with_levels(slide: Slide, files: dict[Path, tuple[int, int]]) -> Slide:
    levels = []
    with ExitStack() as opened:  # Unless all are sound they are closed, so that they can be replaced.
        for path, shape in files.items():
            try:
                page = opened.enter_context(TiffFile(path)).pages.first
                end = page.dataoffsets[-1] + page.databytecounts[-1]
            except Exception:  # Not built yet, or spoilt in any way: building replaces it.
                return slide
            if page.shape[:2] != shape or end > path.stat().st_size:
                return slide
            levels.append(replace(tiff_level(path, [page]), cached=True))
        opened.pop_all()
    return replace(slide, levels=(*slide.levels, *levels))


def _files(slide: Slide, identity: str) -> dict[Path, tuple[int, int]]:
    """Each level's file, and its height and width."""
    files, shape = {}, (slide.levels[-1].height, slide.levels[-1].width)
    while max(shape) > _COARSEST_SIDE:
        shape = (max(1, shape[0] // _FACTOR), max(1, shape[1] // _FACTOR))
        files[cache_dir() / f"overviews-v{FORMAT_VERSION}" / f"{identity}-{shape[1]}x{shape[0]}.tif"] = shape
    return files


def _write(path: Path, shape: tuple[int, int], tiles: Iterator[Pixels]) -> None:
    imwrite(
        path,
        tiles,
        shape=(*shape, 3),
        dtype="uint8",
        tile=(_TILE, _TILE),
        photometric="rgb",
        compression="jpeg",
        compressionargs={"level": 90},
        subsampling=(1, 1),
        bigtiff=True,
        metadata=None,
        maxworkers=1,  # More would gather hundreds of megabytes of tiles first.
    )
