"""Summaries of stored tiles (count, extent and density), and the index file that caches them."""

import base64
import json
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_pluto.geometry import Box
from napari_pluto.storage.objects.density import DensityGrid, Tally
from napari_pluto.storage.objects.objects import Objects

Tile = tuple[int, int]
"""A column and a row. Beside a model's tiles, corrected results have tiles of the user's objects: see `user_tile`."""
Stamp = tuple[int, int]
"""A file's size and its time of change."""


@dataclass(frozen=True)
class Summary:
    stamp: Stamp
    """The stamp of the file that this describes."""
    is_whole: bool
    count: int
    extent: Box
    tally: Tally


def user_tile(column: int, row: int) -> Tile:
    """The tile of the user's objects in one square of the corrections' grid.

    Its column is negative, so that it is never taken for a model's tile in the indexes and caches that hold both.
    """
    return -1 - column, row


def is_user_tile(tile: Tile) -> bool:
    return tile[0] < 0


def square_of(tile: Tile) -> tuple[int, int]:
    """The column and row that a `user_tile` was made from."""
    return -1 - tile[0], tile[1]


def stamp_of(path: Path) -> Stamp:
    status = path.stat()
    # In microseconds, since a network share may report times less precisely than its disk keeps them.
    return status.st_size, status.st_mtime_ns // 1000


def summarise(objects: Objects, is_whole: bool, stamp: Stamp, grid: DensityGrid) -> Summary:
    return Summary(stamp, is_whole, len(objects), objects.extent, grid.tally(objects.centres))


class Index:
    """A file of summaries, one a line, where a later line about a tile replaces an earlier one.

    Lines are only added, by any process and without a lock. A line that is torn fails its checksum, and one that
    is out of date has the wrong stamp; either way the tile is read instead.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._summaries: dict[Tile, Summary | None] = {}
        self._bytes_read = 0

    def find(self, tile: Tile, stamp: Stamp) -> Summary | None:
        self._catch_up()
        summary = self._summaries.get(tile)
        return summary if summary and summary.stamp == stamp else None

    def add(self, tile: Tile, summary: Summary | None) -> None:
        self._summaries[tile] = summary
        with suppress(OSError), self._path.open("ab") as file:  # Results can be read where they cannot be written.
            file.write(b"\n" + _encode(tile, summary) + b"\n")

    def forget(self, tile: Tile) -> None:
        self._catch_up()
        if self._summaries.get(tile):
            self.add(tile, None)

    def _catch_up(self) -> None:
        with suppress(OSError):
            size, start = self._path.stat().st_size, self._bytes_read
            if size != start:
                start = start if size > start else 0
                with self._path.open("rb") as file:
                    file.seek(start)
                    for line in file:
                        self._summaries.update(_decode(line.strip()))
                    self._bytes_read = file.tell()


def _encode(tile: Tile, summary: Summary | None) -> bytes:
    fields: list[object] = [*map(int, tile)]
    if summary:
        top, left, counts = summary.tally
        packed = base64.b64encode(counts.astype("<u2").tobytes()).decode()
        fields += [summary.stamp, summary.is_whole, summary.count, summary.extent, top, left, counts.shape, packed]
    text = json.dumps(fields, separators=(",", ":")).encode()
    return _checksum(text) + b" " + text


def _decode(line: bytes) -> dict[Tile, Summary | None]:
    checksum, _, text = line.partition(b" ")
    if not text or checksum != _checksum(text):
        return {}
    column, row, *fields = json.loads(text)
    if not fields:
        return {(column, row): None}
    (size, time), is_whole, count, extent, top, left, shape, packed = fields
    counts = np.frombuffer(base64.b64decode(packed), "<u2").reshape(shape)
    return {(column, row): Summary((size, time), is_whole, count, Box(*extent), Tally(top, left, counts))}


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)
