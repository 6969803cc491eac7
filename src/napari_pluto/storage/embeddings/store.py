"""Embeddings on disk: two zarr arrays that only ever grow, and a manifest that says how much of them is finished."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr
from pydantic import BaseModel, ConfigDict, Field
from zarr.codecs import BytesCodec, Crc32cCodec, ZstdCodec

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError, damaged
from napari_pluto.storage.embeddings.embeddings import Embeddings, Features, Origin, Rows
from napari_pluto.storage.embeddings.tiles import Tiles
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_FEATURES, _CORNERS = "features.zarr", "corners.zarr"
_CHUNK_ROWS = 512
_CORNER_CHUNK_ROWS = 2**14


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    origin: Origin
    side: float = Field(gt=0)
    stride: float = Field(gt=0)
    """Both are in level-0 pixels."""
    count: int = Field(0, ge=0)
    """Any rows of the arrays beyond these are from a run that was killed."""
    width: int = Field(0, ge=0)
    software: str = Field(default_factory=lambda: f"napari-pluto {version('napari-pluto')}")
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True)
class _Chunks:
    """Reads rows straight from the array's uncompressed chunks, where zarr would decode a whole chunk for each."""

    folder: Path
    width: int

    def read(self, rows: Rows) -> Features:
        found = np.empty((len(rows), self.width), "<f4")
        if not len(rows):
            return found
        targets = np.argsort(rows, kind="stable")
        chunks, offsets = np.divmod(rows[targets], _CHUNK_ROWS)
        # A run is rows that follow each other both on disk and in the answer.
        is_new_chunk = np.diff(chunks, prepend=-1) != 0
        starts = np.flatnonzero(is_new_chunk | (np.diff(offsets, prepend=0) != 1) | (np.diff(targets, prepend=0) != 1))
        runs = np.column_stack([offsets[starts], targets[starts], np.diff(starts, append=len(rows))]).tolist()
        try:
            for first, last in pairwise([*np.flatnonzero(is_new_chunk[starts]).tolist(), len(runs)]):
                with self.path(chunks[starts[first]]).open("rb", buffering=0) as file:
                    for offset, target, count in runs[first:last]:
                        file.seek(4 * self.width * offset)
                        if file.readinto(found[target : target + count].data) != 4 * self.width * count:
                            raise OSError("a file is cut short")
        except OSError as error:
            raise damaged(self.folder, error, "Embed the slide again.") from error
        return found

    def sound_rows(self, count: int) -> int:
        """How many of the first `count` rows come before any chunk that was lost, as after a power cut."""
        for start in range(0, count, _CHUNK_ROWS):
            path = self.path(start // _CHUNK_ROWS)
            if not path.is_file() or path.stat().st_size != 4 * self.width * _CHUNK_ROWS:
                return start
        return count

    def path(self, chunk: int) -> Path:
        return self.folder / f"c.{chunk}.0"


@dataclass(frozen=True)
class EmbeddingStore:
    """A snapshot of the store at the time it was opened. One run at a time may write to it, while any number read."""

    folder: Path
    manifest: Manifest

    @property
    def exists(self) -> bool:
        return (self.folder / _MANIFEST).exists()

    def reopened(self) -> "EmbeddingStore":
        return open_embedding_store(self.folder) if self.exists else self

    def embeddings(self) -> Embeddings:
        """The tiles in the order in which they were stored. Damaged ones are left out, so they get embedded again."""
        manifest, chunks = self.manifest, _Chunks(self.folder / _FEATURES, self.manifest.width)
        corners = self._corners(chunks.sound_rows(manifest.count))
        tiles = Tiles(corners, manifest.side, manifest.stride)
        return Embeddings(tiles, manifest.origin, chunks, np.arange(len(corners)))

    def cut_to(self, count: int) -> "EmbeddingStore":
        """Drop all but the first `count` rows, so that new ones can be appended."""
        for scratch in (*self.folder.glob("*.zarr/*.partial"), *self.folder.glob(".*.part")):
            scratch.unlink(missing_ok=True)
        store = self._commit(count=count)
        # zarr reads a chunk before it writes to a part of it, and these may be damaged.
        for name, rows in ((_FEATURES, _CHUNK_ROWS), (_CORNERS, _CORNER_CHUNK_ROWS)):
            for chunk in (self.folder / name).glob("c.*.0"):
                if int(chunk.name.split(".")[1]) * rows >= count:
                    chunk.unlink()
        return store

    def appended(self, pieces: Iterable[tuple[Floats, Features]]) -> "EmbeddingStore":
        """Add (n, 2) corners with their (n, D) features: all of them, or if the run is killed, none."""
        corners, features = (np.concatenate(column) for column in zip(*pieces, strict=True))
        start = self.manifest.count
        _write(self.folder / _FEATURES, start, np.asarray(features, np.float32), _CHUNK_ROWS, None)
        _write(self.folder / _CORNERS, start, corners.astype(float), _CORNER_CHUNK_ROWS, [ZstdCodec(), Crc32cCodec()])
        return self._commit(count=start + len(corners), width=features.shape[1])

    def _commit(self, **changes: int) -> "EmbeddingStore":
        manifest = self.manifest.model_copy(update=changes)
        write_versioned(self.folder / _MANIFEST, manifest)
        return replace(self, manifest=manifest)

    def _corners(self, count: int) -> Floats:
        with suppress(OSError, ValueError, TypeError, KeyError, RuntimeError):
            zarr.open_array(self.folder / _FEATURES, mode="r")  # If its metadata is lost, it cannot be added to.
            corners = np.asarray(zarr.open_array(self.folder / _CORNERS, mode="r")[:count])
            if np.isfinite(corners).all():
                return corners
        return np.empty((0, 2))


def _write(folder: Path, start: int, values: Floats, chunk_rows: int, compressors: Any) -> None:
    shape = (start + len(values), values.shape[1])
    if start:
        array = zarr.open_array(folder, mode="r+")
        array.resize(shape)
    else:
        array = zarr.create_array(
            folder,
            shape=shape,
            chunks=(chunk_rows, shape[1]),
            dtype=values.dtype,
            fill_value=np.nan,
            serializer=BytesCodec(endian="little"),
            compressors=compressors,
            chunk_key_encoding={"name": "default", "separator": "."},
            overwrite=True,
        )
    array[start:] = values


def embeddings_folder(slide_folder: Path) -> Path:
    return slide_folder / "embeddings"


def embedding_store_for(slide_folder: Path, origin: Origin, side: float, stride: float) -> EmbeddingStore:
    """The store for exactly these settings. A backbone is identified by its weights, not by its name."""
    settings = {name: value for name, value in origin.settings.items() if name != "backbone"}
    key = json.dumps([origin.mpp, origin.backbone_identity, settings, side, stride], sort_keys=True)
    folder = embeddings_folder(slide_folder) / hashlib.sha256(key.encode()).hexdigest()[:12]
    return EmbeddingStore(folder, Manifest(origin=origin, side=side, stride=stride)).reopened()


def list_embedding_stores(slide_folder: Path) -> tuple[list[EmbeddingStore], list[str]]:
    """All of a slide's stores, newest first, and a message for each one that is damaged."""
    home, stores, faults = embeddings_folder(slide_folder), [], []
    for manifest in (*home.glob(f"*/{_MANIFEST}"), *home.glob(f"*/import-*/{_MANIFEST}")):
        try:
            stores.append(open_embedding_store(manifest.parent))
        except PlutoError as error:
            faults.append(str(error))
    return sorted(stores, key=lambda store: store.manifest.created.timestamp(), reverse=True), faults


def open_embedding_store(folder: Path) -> EmbeddingStore:
    cure = "Delete that file and embed the slide again."
    return EmbeddingStore(folder, read_versioned(folder / _MANIFEST, Manifest, FORMAT_VERSION, cure))
