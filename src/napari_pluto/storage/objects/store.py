"""Results on disk: a manifest, one GeoParquet file for each finished tile, and an index of those."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from pydantic import BaseModel, ConfigDict, Field

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.storage.objects.density import DensityGrid
from napari_pluto.storage.objects.objects import EDGES, SCHEMA, Objects
from napari_pluto.storage.objects.summaries import Index, Stamp, Summary, Tile, stamp_of, summarise
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_INDEX = "index-v1.txt"
_COVERED = b"napari_pluto.covered"
GEO: dict[str, Any] = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {
        "geometry": {
            "encoding": "WKB",
            "geometry_types": ["Polygon"],
            "crs": None,  # Pixels. Left out, it would mean longitude and latitude.
            "covering": {"bbox": {edge: ["bbox", edge] for edge in EDGES}},
        }
    },
}


class Manifest(BaseModel):
    """How the results were made."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    slide_name: str
    slide_fingerprint: str
    """The slide's identity when the store was made. It is not used for look-ups."""
    width: int
    height: int
    mpp: float = Field(gt=0)
    head_name: str
    head_sha256: str
    head_mpp: float
    backbone: str
    tile_side: int
    tile_margin: int
    quality: str | None = None
    """Older results lack it."""
    tile_width: float | None = None
    """The width of a tile's core, in level-0 pixels. Older results lack it."""
    kind: str = "nuclei"
    """The kind of object. Results of one kind share the slide's corrections."""
    software: str = Field(default_factory=lambda: f"napari-pluto {version('napari-pluto')}")
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True)
class StoredTile:
    objects: Objects
    covered: shapely.Geometry | None
    """The part of the tile that was segmented, or None for all of it."""


@dataclass(frozen=True)
class ObjectStore:
    folder: Path
    manifest: Manifest

    @cached_property
    def density_grid(self) -> DensityGrid:
        return DensityGrid(self.manifest.width, self.manifest.height, self.manifest.mpp)

    @cached_property
    def _index(self) -> Index:
        return Index(self.folder / _INDEX)

    def tiles(self) -> list[Tile]:
        """The column and row of each stored tile, row by row."""
        names = sorted(path.stem.split("_") for path in self.folder.glob(f"tiles/{'[0-9]' * 5}_{'[0-9]' * 5}.parquet"))
        return [(int(column), int(row)) for row, column in names]

    def core(self, tile: Tile) -> shapely.Polygon:
        """The square in which a tile's objects have their centres."""
        made = self.manifest
        side = made.tile_width or made.tile_side * made.head_mpp / made.mpp
        return shapely.box(*(side * each for each in (*tile, tile[0] + 1, tile[1] + 1)))

    def has(self, tile: Tile) -> bool:
        return self._path(tile).exists()

    def stamp(self, tile: Tile) -> Stamp | None:
        """Changes whenever the tile does. None if there is no such tile."""
        try:
            return stamp_of(self._path(tile))
        except OSError:
            return None

    def stamps(self) -> dict[Tile, Stamp | None]:
        return {tile: self.stamp(tile) for tile in self.tiles()}

    def last_change(self) -> Stamp:
        """Changes when a tile is written or deleted."""
        sizes, times = zip(*map(_stamp_or_zero, (self.folder / "tiles", self.folder / _INDEX)), strict=True)
        return sum(sizes), sum(times)

    def extents(self) -> dict[Tile, Box]:
        """The bounds of the objects in each tile. Empty and damaged tiles are left out."""
        extents = {}
        for tile in self.tiles():
            with suppress(PlutoError):
                if (summary := self.summary(tile)).count:
                    extents[tile] = summary.extent
        return extents

    def read(self, tile: Tile) -> StoredTile:
        with self._opened(tile) as file:
            return StoredTile(Objects(file.read(use_threads=False).cast(SCHEMA)), _covered(file))

    def read_columns(self, tile: Tile, columns: Sequence[str]) -> Objects:
        """Without `geometry`, this is many times quicker than `read`."""
        with self._opened(tile) as file:
            return Objects(file.read(columns, use_threads=False).select(columns))

    def summary(self, tile: Tile) -> Summary:
        """It comes from the index. If that lacks it, the whole tile is read, which also finds any damage."""
        # The stamp is taken first: should the tile be replaced meanwhile, the summary is out of date and not wrong.
        stamp = self.stamp(tile) or (0, 0)
        return self._index.find(tile, stamp) or self._summarise(tile, self.read(tile), stamp)

    def covered(self, tile: Tile) -> shapely.Geometry | None:
        """The tile's `StoredTile.covered`. A missing or damaged tile covers nothing, so it gets segmented again."""
        with suppress(PlutoError):
            if self.has(tile):
                if self.summary(tile).is_whole:
                    return None
                with self._opened(tile) as file:
                    return _covered(file)
        return shapely.Polygon()

    def mark_as_latest(self) -> None:
        with suppress(OSError):  # Results can be looked at where they cannot be written.
            os.utime(self.folder / "tiles")

    def exists(self) -> bool:
        return (self.folder / _MANIFEST).exists()

    def create(self) -> None:
        if not self.exists():
            write_versioned(self.folder / _MANIFEST, self.manifest)

    def write(self, tile: Tile, part: StoredTile) -> None:
        self.create()
        metadata = {b"geo": json.dumps(GEO), _COVERED: "" if part.covered is None else part.covered.wkb_hex}
        table = part.objects.table.replace_schema_metadata(metadata)
        with replacing(self._path(tile)) as scratch:
            pq.write_table(table, scratch, compression="zstd", use_dictionary=["class"], write_page_checksum=True)
        self._summarise(tile, part, stamp_of(self._path(tile)))

    def _summarise(self, tile: Tile, part: StoredTile, stamp: Stamp) -> Summary:
        summary = summarise(part.objects, part.covered is None, stamp, self.density_grid)
        self._index.add(tile, summary)
        return summary

    @contextmanager
    def _opened(self, tile: Tile) -> Iterator[pq.ParquetFile]:
        path = self._path(tile)
        try:
            with pa.OSFile(str(path)) as source:
                yield pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
        except (pa.ArrowException, shapely.errors.ShapelyError, OSError, ValueError, KeyError, TypeError) as error:
            # Damage may leave the stamp unchanged, so the next run must not trust the index for this tile.
            self._index.forget(tile)
            raise PlutoError(f"{path} is damaged. Segment the slide again, which redoes that tile.") from error

    def _path(self, tile: Tile) -> Path:
        return self.folder / f"tiles/{tile[1]:05}_{tile[0]:05}.parquet"


def _stamp_or_zero(path: Path) -> Stamp:
    try:
        return stamp_of(path)
    except OSError:
        return 0, 0


def _covered(file: pq.ParquetFile) -> shapely.Geometry | None:
    text = file.schema_arrow.metadata[_COVERED].decode()
    return shapely.from_wkb(text) if text else None


def store_in(slide_folder: Path, manifest: Manifest) -> ObjectStore:
    """The store for these settings, which is made at its first write. Other settings never share it."""
    settings = manifest.model_dump_json(
        include={"mpp", "head_sha256", "tile_side", "tile_margin", "quality"}, exclude_none=True
    )
    folder = slide_folder / hashlib.sha256(settings.encode()).hexdigest()[:12]
    return open_store(folder) if (folder / _MANIFEST).exists() else ObjectStore(folder, manifest)


def open_store(folder: Path) -> ObjectStore:
    cure = "Delete that file and segment the slide again."
    return ObjectStore(folder, read_versioned(folder / _MANIFEST, Manifest, FORMAT_VERSION, cure))


def stores_of(slide_folder: Path) -> list[ObjectStore]:
    """All of a slide's stores, with the one that was last used first."""
    folders = [tiles.parent for tiles in slide_folder.glob("*/tiles")]
    folders.sort(key=lambda folder: (folder / "tiles").stat().st_mtime, reverse=True)
    return [open_store(folder) for folder in folders if (folder / _MANIFEST).exists()]
