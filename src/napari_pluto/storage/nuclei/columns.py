"""Columns of per-nucleus data, such as measurements or features, stored beside the outlines in one file per tile."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from numpy.typing import NDArray

from napari_pluto.arrays import Labels
from napari_pluto.atomic import replacing
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.objects.objects import SCHEMA, Objects
from napari_pluto.storage.objects.store import ObjectStore
from napari_pluto.storage.objects.summaries import Stamp, Tile, stamp_of

Source = ObjectStore | CorrectedStore
Keys = NDArray[np.int64]
KEY_COLUMNS = ("x", "y", "area_um2")
_FOLDER = "facts-v1"
_MIXERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def keys_of(objects: Objects) -> Keys:
    """A hash of each outline's centre and area.

    An id changes when a tile is redone or a nucleus is reclassified. A key changes only when the nucleus is redrawn.
    """
    keys = np.zeros(len(objects), np.uint64)
    for name, mixer in zip(KEY_COLUMNS, _MIXERS, strict=True):
        thousandths = np.rint(np.nan_to_num(objects.table[name].to_numpy()) * 1000).astype(np.int64)
        keys = (keys ^ thousandths.view(np.uint64)) * np.uint64(mixer)
        keys ^= keys >> np.uint64(31)
    return keys.view(np.int64)


def find_sorted(known: Labels, wanted: Labels) -> Labels:
    """Where each of `wanted` is in the ascending `known`, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    rows = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return np.where(known[rows] == wanted, rows, -1)


def find_keys(known: Keys, wanted: Keys) -> Labels:
    """Where each of `wanted` is in `known`, or -1."""
    # Searching in order is several times quicker, as it stays in the processor's cache.
    order, wanted_order = np.argsort(known), np.argsort(wanted)
    rows = np.empty(len(wanted), np.int64)
    rows[wanted_order] = np.append(order, [-1])[find_sorted(known[order], wanted[wanted_order])]
    return rows


def store_of(source: Source) -> ObjectStore | None:
    return source.store if isinstance(source, CorrectedStore) else source


def features_folder(source: Source) -> Path:
    if isinstance(source, ObjectStore):
        return source.folder / _FOLDER
    return features_folder(source.store) if source.store else source.corrections.path.with_name(_FOLDER)


def tiles_in(source: Source, region: shapely.Geometry | None) -> list[Tile]:
    """Those that hold objects, and reach into the region."""
    summaries = {tile: summary for tile in source.tiles() if (summary := source.summary(tile)).count}
    if region is None or not summaries:
        return list(summaries)
    shapely.prepare(region)
    is_near = shapely.intersects(region, shapely.box(*np.array([each.extent for each in summaries.values()]).T))
    return [tile for tile, near in zip(summaries, is_near, strict=True) if near]


class ObjectFeatures:
    """Columns indexed by nucleus key. They can all be computed again, so a damaged file counts as missing."""

    def __init__(self, source: Source, name: str) -> None:
        self.source, self.folder = source, features_folder(source) / name
        self._files: dict[Path, tuple[Stamp, pa.Table | None]] = {}

    def exists(self) -> bool:
        return any(self.folder.glob("*.parquet"))

    def read(self, tile: Tile) -> pa.Table | None:
        return self._read(self._path(tile))

    def add(self, tile: Tile, keys: Keys, columns: Mapping[str, object]) -> None:
        """Earlier rows stay, for a nucleus that an undo brings back."""
        table = pa.table({"key": keys, **columns})
        if earlier := self.read(tile):
            is_kept = pa.array(~np.isin(earlier["key"].to_numpy(), keys))
            table = pa.concat_tables([earlier.filter(is_kept), table.cast(earlier.schema)])
        with replacing(self._path(tile)) as scratch:
            pq.write_table(table, scratch, compression="zstd", use_dictionary=False, write_page_checksum=True)

    def lacking(self, region: shapely.Geometry | None = None, progress: Progress = SILENT) -> list[Tile]:
        """The tiles that have a nucleus in the region with no row yet."""

        def lacks(tile: Tile) -> bool:
            progress.check()
            return bool(len(self._unknown(tile, self.source.read_columns(tile, KEY_COLUMNS)).within(region)))

        return list(filter(lacks, tiles_in(self.source, region)))

    def missing(self, tile: Tile, region: shapely.Geometry | None = None) -> Objects:
        return self._unknown(tile, self.source.read_columns(tile, SCHEMA.names)).within(region)

    def table(self, progress: Progress = SILENT) -> pa.Table | None:
        """Only the files that have changed since the last call are read."""
        files = {}
        for path in sorted(self.folder.glob("*.parquet")):
            progress.check()
            with suppress(OSError):
                stamp, held = stamp_of(path), self._files.get(path)
                files[path] = held if held and held[0] == stamp else (stamp, self._read(path))
        self._files = files
        tables = [table for _, table in files.values() if table]
        return pa.concat_tables(tables) if tables else None

    def _unknown(self, tile: Tile, objects: Objects) -> Objects:
        known = self.read(tile)
        return objects.rows(~np.isin(keys_of(objects), known["key"].to_numpy())) if known else objects

    def _path(self, tile: Tile) -> Path:
        return self.folder / f"{tile[1]}_{tile[0]}.parquet"

    @staticmethod
    def _read(path: Path) -> pa.Table | None:
        with suppress(pa.ArrowException, OSError, ValueError), pa.OSFile(str(path)) as source:
            table = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False).read(use_threads=False)
            return table if "key" in table.column_names else None
        return None
