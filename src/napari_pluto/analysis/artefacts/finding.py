"""The artefacts that analyses leave out: those that are found, less those that the user has kept.

They are looked for a tile at a time, only where they matter, and from the pixels within 256 µm of that tile alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import shapely

from napari_pluto.analysis.artefacts.rules import DETECTOR_VERSION, find_codes
from napari_pluto.analysis.artefacts.survey import MPP, SQUARE, Planes, survey
from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.arrays import Pixels
from napari_pluto.geometry import Box
from napari_pluto.models.cards import file_digest
from napari_pluto.progress import FINDING_ARTEFACTS, SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import READERS, Slide, SlideSize
from napari_pluto.storage.artefacts import (
    EDIT_FILE,
    SQUARE_UM,
    TILE_SQUARES,
    Artefacts,
    ArtefactTiles,
    Codes,
    read_edit,
)
from napari_pluto.storage.objects.summaries import Tile

_BLOCK = TILE_SQUARES // 2
"""Surveys are made in blocks that straddle the tiles' edges, so that 3 × 3 of them hold a tile and its surroundings."""
_STRIP, _KEPT_BLOCKS = 16, 128
_COARSEST_FOR_FOCUS = 1.25
"""A coarser scan looks blurred when it is read at 1 µm."""


def detect_artefacts(store: SlideStore, area: shapely.Geometry, progress: Progress = SILENT) -> None:
    """Look at the tiles in the area that have not been looked at. If there are none, the slide is not opened."""
    stored = _stored(store)
    if missing := sorted(set(tiles_over(store, area)) - stored.tiles(), key=lambda at: (at[0] // _STRIP, at[1], at[0])):
        progress.stage(FINDING_ARTEFACTS, 0, len(missing))
        for done, (tile, codes) in enumerate(tile_codes(store.slide, missing), start=1):
            stored.write(tile, codes)
            progress.stage(FINDING_ARTEFACTS, done, len(missing))


def found_artefacts(store: SlideStore) -> Artefacts:
    """All that have been found so far. It reads no pixels."""
    return _stored(store).artefacts()


def artefact_picture(store: SlideStore, most_squares: int) -> tuple[Codes, float]:
    """What has been found, in at most so many squares a side, and a square's width in microns."""
    step = min(TILE_SQUARES, 2 ** max(0, math.ceil(math.log2(max(_shape(store)) / most_squares))))
    return _stored(store).picture(_shape(store), step), step * SQUARE_UM


def leaves_artefacts_out(store: SlideStore, keeps: bool | None, is_corrected: bool) -> bool:
    """`keeps` is a command's option. If it is None, the choice is the one that was made in the viewer."""
    return not (is_corrected and read_edit(store.folder).keeps_all) if keeps is None else not keeps


def artefacts_to_leave_out(store: SlideStore, keeps: bool | None, is_corrected: bool) -> Artefacts:
    if not leaves_artefacts_out(store, keeps, is_corrected):
        return Artefacts()
    found = found_artefacts(store)
    return found.without(read_edit(store.folder).kept_area) if is_corrected else found


def has_been_searched(store: SlideStore) -> bool:
    """Version 0.1 did not look, so its results have nothing left out until they are made again."""
    return bool(_stored(store).tiles())


def artefact_inputs(store: SlideStore, keeps: bool | None, is_corrected: bool) -> dict[str, str]:
    """What `artefacts_to_leave_out` depends on, for an analysis's `inputs`."""
    path = store.folder / EDIT_FILE
    edit = {"artefact edit": file_digest(path) if path.exists() else ""} if is_corrected else {}
    is_left_out = leaves_artefacts_out(store, keeps, is_corrected)
    return edit | ({"artefact detector": str(DETECTOR_VERSION)} if is_left_out else {"artefacts kept": ""})


def unspoiled(fields: Sequence[Pixels]) -> list[Pixels]:
    """Those of some small fields at 1 µm that have no ink or fold, or else all of them."""
    white = max(np.percentile(field[::4, ::4].max(axis=2), 99) for field in fields)
    return [field for field in fields if not _is_spoiled(field, white)] or list(fields)


def _is_spoiled(field: Pixels, white: float) -> bool:
    # A field may lie wholly under ink, so it is judged on the white of them all.
    lit = (_whole_squares(field) * (255 / max(white, 1))).clip(max=255).astype(np.uint8)
    return bool(find_codes(survey(lit), judges_focus=False, is_on_white=True).any())


def tiles_over(slide: SlideSize, area: shapely.Geometry) -> list[Tile]:
    side = TILE_SQUARES * SQUARE_UM / slide.require_mpp()
    rows, columns = np.indices([math.ceil(each / TILE_SQUARES) for each in _shape(slide)]).reshape(2, -1)
    shapely.prepare(area)
    boxes = shapely.box(columns * side + 0.5, rows * side + 0.5, (columns + 1) * side - 0.5, (rows + 1) * side - 0.5)
    is_over = shapely.intersects(area, boxes)
    return list(zip(columns[is_over].tolist(), rows[is_over].tolist(), strict=True))


def tile_codes(slide: Slide, tiles: Sequence[Tile]) -> Iterator[tuple[Tile, Codes]]:
    readers, (height, width) = ThreadPoolExecutor(READERS), _shape(slide)
    block = lru_cache(_KEPT_BLOCKS)(lambda squares: readers.submit(_survey_block, slide, squares))

    def begin(tile: Tile) -> Callable[[], tuple[Tile, Codes]]:
        """Its blocks are queued before what waits for them, so the readers cannot all be waiting."""
        across, down = _blocks_around(tile[0], width), _blocks_around(tile[1], height)
        blocks = [[block((rows, columns)) for columns in across] for rows in down]
        top, left = tile[1] * TILE_SQUARES - down[0].start, tile[0] * TILE_SQUARES - across[0].start

        def finish() -> tuple[Tile, Codes]:
            planes = np.block([[each.result() for each in row] for row in blocks])
            codes = find_codes(planes, slide.require_mpp() <= _COARSEST_FOR_FOCUS)
            return tile, codes[top : top + TILE_SQUARES, left : left + TILE_SQUARES]

        return finish

    try:
        yield from in_lanes(lambda finish, _: finish(), map(begin, tiles), readers, READERS, SILENT.check)
    finally:
        readers.shutdown(cancel_futures=True)


def _blocks_around(tile: int, length: int) -> list[range]:
    starts = (tile * TILE_SQUARES - _BLOCK // 2 + step * _BLOCK for step in range(3))
    return [range(max(0, start), min(length, start + _BLOCK)) for start in starts if start < length]


def _survey_block(slide: Slide, block: tuple[range, range]) -> Planes:
    """It is read with a square to spare, so that no seam shows, but never past the slide, where all is white."""
    (rows, columns), scale = block, MPP / slide.require_mpp()
    top, left = max(0, rows.start - 1), max(0, columns.start - 1)
    right, bottom = (
        min((squares.stop + 1) * SQUARE, _pixels(side, slide))
        for squares, side in ((columns, slide.width), (rows, slide.height))
    )
    box = Box(left * SQUARE, top * SQUARE, right, bottom)
    planes = survey(_whole_squares(slide.read_resized(box.scaled(scale, scale), int(box.width), int(box.height))))
    return planes[:, rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]


def _whole_squares(pixels: Pixels) -> Pixels:
    return np.pad(pixels, [(0, -len(pixels) % SQUARE), (0, -pixels.shape[1] % SQUARE), (0, 0)], "symmetric")


def _pixels(side: int, slide: SlideSize) -> int:
    return max(1, int(side * slide.require_mpp() / MPP))


def _shape(slide: SlideSize) -> tuple[int, int]:
    return math.ceil(_pixels(slide.height, slide) / SQUARE), math.ceil(_pixels(slide.width, slide) / SQUARE)


def _stored(store: SlideStore) -> ArtefactTiles:
    return ArtefactTiles(store.folder, store.require_mpp(), DETECTOR_VERSION)
