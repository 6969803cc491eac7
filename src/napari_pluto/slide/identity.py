"""Telling slides apart by their pixels, whatever their files are called and whatever else those hold.

Projects store identities, so a change to what is hashed needs a migration.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from napari_pluto.errors import PlutoError
from napari_pluto.locations import cache_dir
from napari_pluto.progress import IDENTIFYING, Progress
from napari_pluto.slide.faults import cut_off, damaged_pixels
from napari_pluto.versioned import read_versioned, write_versioned

_READ_BYTES = 2**20
_STEP_BYTES = 2**24
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


@dataclass(frozen=True)
class Extents:
    """Ranges of a file's bytes, such as a level's tiles. Their content and order count, and their offsets do not."""

    path: Path
    offsets: Sequence[int]
    counts: Sequence[int]


Part = bytes | Extents
"""A piece of what an identity is made from."""


def whole_file(path: Path) -> Extents:
    return Extents(path, [0], [path.stat().st_size])


def described(*values: object) -> bytes:
    """Geometry or decoding settings as a part. The values are plain numbers and text, or lists of them."""
    return repr(values).encode()


class _CachedIdentity(BaseModel):
    format_version: Literal[1] = 1
    stamp: str
    identity: str = Field(pattern="^[0-9a-f]{64}$")


@dataclass(eq=False)
class PixelSource:
    """Where a slide's pixels are stored. All copies of a `Slide` share one, so they hash it only once."""

    files: Sequence[Path]
    """Those that were parsed on opening. Pixels that are only in memory have none."""
    parts: Callable[[], Iterable[Part]]
    chunk_files: Callable[[], Iterable[Path]] = tuple
    """Further files, which are too many to list on opening."""
    released_files: Callable[[], Sequence[Path]] | None = None
    """Those that version 1 sampled, where they are not `files`."""
    other_files: Callable[[], Iterable[Path]] = tuple
    """Whatever else a copy of the slide needs."""
    _known: _CachedIdentity | None = None
    _opened: list[tuple[int, int]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._opened = self._opened or self._sizes_and_times()

    def identity(self, path: Path, size: tuple[int, int], progress: Progress) -> str:
        if known := self.known_identity():
            return known
        stamp, total_bytes = self._settled_stamp()
        if self._sizes_and_times() != self._opened:
            raise PlutoError(f"{path.name} has changed since it was opened. Open it again.")
        identity = _hash(described(*size), self._checked_parts(path), _Meter(progress, total_bytes))
        if self._stamp()[0] != stamp:
            raise PlutoError(f"{path.name} changed while it was being read. Open it again when it is whole.")
        self._known = _CachedIdentity(stamp=stamp, identity=identity)
        if self.files:
            with suppress(OSError):  # Without a cache, the slide is only hashed again.
                write_versioned(self._cache_path(), self._known)
        return identity

    def known_identity(self) -> str | None:
        known = self._known or self._cached()
        try:
            if known is None or known.stamp != self._stamp()[0] or self._sizes_and_times() != self._opened:
                return None
        except OSError:  # The files have been moved since they were opened.
            return self._known.identity if self._known else None
        self._known = known
        return known.identity

    def with_identity(self, identity: str) -> "PixelSource":
        return replace(self, _known=_CachedIdentity(stamp=self._stamp()[0], identity=identity))

    def stamp(self) -> str:
        return self._settled_stamp()[0]

    def released_fingerprint(self) -> str:
        """Version 1 hashed small slides whole, with their tags, and evenly spaced blocks of larger ones."""
        files = self.released_files() if self.released_files else self.files
        sizes = [file.stat().st_size for file in files]
        blocks, block_bytes, is_small = max(2, 128 // len(files)), 2**15, sum(sizes) <= 2**25
        digest = hashlib.sha256()
        for path, size in zip(files, sizes, strict=True):
            digest.update(str(size).encode())
            with path.open("rb") as file:
                if is_small or size <= blocks * block_bytes:
                    digest.update(file.read())
                    continue
                for index in range(blocks):
                    file.seek(index * (size - block_bytes) // (blocks - 1))
                    digest.update(file.read(block_bytes))
        return digest.hexdigest()

    def _stamp(self) -> tuple[str, int, int]:
        """The stamp, the files' total size, and the nanoseconds until a write would be sure to change the stamp."""
        digest, total_bytes, wait_ns = hashlib.sha256(), 0, 0
        for files in (self.files, self.chunk_files()):
            for file in files:
                stat = file.stat()
                digest.update(described(file.name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
                total_bytes += stat.st_size
                times = stat.st_mtime_ns, stat.st_ctime_ns
                tick = _TICK_NS if any(each % 10**9 for each in times) else _COARSE_TICK_NS
                if any(abs(time.time_ns() - each) < tick for each in times):
                    wait_ns = max(wait_ns, tick)
        return digest.hexdigest(), total_bytes, wait_ns

    def _settled_stamp(self) -> tuple[str, int]:
        """Two writes in one tick of the file system's clock leave the same times, so the tick is waited out."""
        stamp, total_bytes, wait_ns = self._stamp()
        time.sleep(wait_ns / 1e9)
        return stamp, total_bytes

    def _sizes_and_times(self) -> list[tuple[int, int]]:
        return [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, self.files)]

    def _checked_parts(self, path: Path) -> Iterable[Part]:
        with damaged_pixels(path):
            yield from self.parts()

    def _cache_path(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.files[0].resolve())).hexdigest()[:32]
        return cache_dir() / "identities" / f"{name}.json"

    def _cached(self) -> _CachedIdentity | None:
        with suppress(PlutoError):
            return read_versioned(self._cache_path(), _CachedIdentity, 1, "") if self.files else None
        return None


class _Meter:
    """Counts the bytes that are hashed, and reports them in steps."""

    def __init__(self, progress: Progress, total_bytes: int) -> None:
        self._progress, self._bytes, self.steps = progress, 0, total_bytes // _STEP_BYTES + 1
        self.report(0)

    def add(self, count: int) -> None:
        before, self._bytes = self._bytes // _STEP_BYTES, self._bytes + count
        if self._bytes // _STEP_BYTES > before:
            self.report(min(self._bytes // _STEP_BYTES, self.steps - 1))

    def report(self, done: int) -> None:
        self._progress.stage(IDENTIFYING, done, self.steps)


def _hash(first: bytes, parts: Iterable[Part], meter: _Meter) -> str:
    digest = hashlib.sha256(first)
    for part in parts:
        if isinstance(part, Extents):
            digest.update(_hash_extents(part, meter))
        else:
            digest.update(hashlib.sha256(part).digest())
            meter.add(len(part))
    meter.report(meter.steps)
    return digest.hexdigest()


def _hash_extents(extents: Extents, meter: _Meter) -> bytes:
    """Each distinct range is read once, in the order of the file, which is the fastest for a disk."""
    offsets, counts = np.asarray(extents.offsets, np.int64), np.asarray(extents.counts, np.int64)
    order = np.lexsort((counts, offsets))
    is_first = (np.diff(offsets[order], prepend=-1) != 0) | (np.diff(counts[order], prepend=-1) != 0)
    digests = bytearray()
    with extents.path.open("rb", buffering=_READ_BYTES if len(order) > 1 else -1) as file:
        for index in order[is_first]:
            digest, left = hashlib.sha256(), int(counts[index])
            file.seek(offsets[index])
            while left > 0:
                if not (data := file.read(min(left, _READ_BYTES))):
                    raise cut_off(extents.path)
                digest.update(data)
                left -= len(data)
                meter.add(len(data))
            digests += digest.digest()
    places = np.empty_like(order)
    places[order] = np.cumsum(is_first) - 1
    return hashlib.sha256(np.frombuffer(digests, np.uint8).reshape(-1, 32)[places].tobytes()).digest()
