"""The embeddings of picture files, cached by their content, so that a stopped or repeated run resumes."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_pluto import locations
from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.arrays import Floats, Pixels
from napari_pluto.errors import Check, PlutoError, one_line
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.cards import file_digest
from napari_pluto.progress import SILENT, Progress
from pluto_training.tiles.laboratories import from_other_laboratories
from pluto_training.tiles.pictures import check_pictures, cut_tiles, enlargement, restained

_CACHE_VERSION = 1
"""Raise it when the cutting or restaining of pictures changes."""


@dataclass(frozen=True)
class Copy:
    """Number 0 is the picture as it is. Every other number changes its tiles in its own way."""

    number: int = 0
    change: Callable[[Pixels, np.random.Generator], Pixels] = restained


ORIGINAL = Copy()


def laboratory_copies(count: int) -> list[Copy]:
    return [Copy(number + 1, from_other_laboratories) for number in range(count)]


def embed_pictures(
    paths: Sequence[Path],
    mpp: float,
    settings: EmbeddingSettings,
    device: str = "auto",
    progress: Progress = SILENT,
    title: str = "Embedding tiles",
) -> Floats:
    """(N, D), a row for each picture: the mean over its tiles, where it is large enough for several."""
    check_pictures(paths, mpp, settings, progress)
    return np.stack([rows.mean(axis=0) for rows in embed_tiles(paths, mpp, settings, device, progress, title)])


def embed_tiles(
    paths: Sequence[Path],
    mpp: float,
    settings: EmbeddingSettings,
    device: str,
    progress: Progress,
    title: str,
    copy: Copy = ORIGINAL,
    most: int | None = None,
) -> list[Floats]:
    """(n, D) for each picture that `check_pictures` has passed. With `most`, no more of its tiles than that are drawn.

    All copies of a picture have the same tiles, in the same order.
    """
    variant = f"{copy.number} {copy.change.__name__} {most}"
    keys = [f"{file_digest(path)} {enlargement(mpp, settings.tile_mpp):.6g} {variant}" for path in paths]
    with _cache(settings) as cache:
        found = {}
        for key in keys:
            if row := cache.execute("SELECT tiles, features FROM pictures WHERE key = ?", (key,)).fetchone():
                found[key] = np.frombuffer(row[1], "<f4").reshape(row[0], -1)
        missing = {key: path for key, path in zip(keys, paths, strict=True) if key not in found}
        total = len(found) + len(missing)
        progress.stage(title, len(found), total)
        for batch in _embed(missing, mpp, settings, device, copy, most, progress) if missing else ():
            with cache:
                rows = [(key, len(features), features.astype("<f4").tobytes()) for key, features in batch.items()]
                cache.executemany("INSERT OR REPLACE INTO pictures VALUES (?, ?, ?)", rows)
            found |= batch
            progress.stage(title, len(found), total)
    return [found[key] for key in keys]


def drawn_tiles(picture: Path, tiles: Pixels, most: int | None) -> Pixels:
    """No more than `most` of a picture's tiles, or of its mask's: the same ones each time."""
    return np.random.default_rng(int(file_digest(picture)[:16], 16)).permutation(tiles)[:most] if most else tiles


def _embed(
    pictures: dict[str, Path],
    mpp: float,
    settings: EmbeddingSettings,
    device: str,
    copy: Copy,
    most: int | None,
    progress: Progress,
) -> Iterator[dict[str, Floats]]:
    from napari_pluto.models.backbone.encoder.encoder import (
        load_encoder,  # A run that finds all in the cache needs no torch.
    )

    encoder = load_encoder(settings, device, progress)

    def cut(key: str) -> Pixels:
        tiles, seed = drawn_tiles(pictures[key], cut_tiles(pictures[key], mpp, settings), most), int(key[:16], 16)
        return copy.change(tiles, np.random.default_rng([seed, copy.number])) if copy.number else tiles

    def work(keys: list[str], check: Check) -> dict[str, Floats]:
        tiles = [cut(key) for key in keys]
        features = encoder.embed(np.concatenate(tiles), check)
        return dict(
            zip(keys, np.split(features, np.cumsum([len(each) for each in tiles[:-1]], dtype=int)), strict=True)
        )

    keys = list(pictures)
    step = max(1, 2 * encoder.batch // len(cut(keys[0])))
    batches = [keys[start : start + step] for start in range(0, len(keys), step)]
    with encoder.lanes(len(batches)) as lanes:
        yield from in_lanes(work, batches, lanes.pool, lanes.count, progress.check)


@contextmanager
def _cache(settings: EmbeddingSettings) -> Iterator[sqlite3.Connection]:
    # The stride affects an embedding only if the centre's tokens are pooled.
    unread = {"backbone", "tile_mpp"} | (set() if "centre" in settings.pooling else {"stride"})
    key = f"{_CACHE_VERSION} {backbone_identity(settings.backbone)} {settings.model_dump_json(exclude=unread)}"
    path = locations.cache_dir() / "pictures" / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS pictures (key TEXT PRIMARY KEY, tiles INTEGER, features BLOB)")
            yield cache
    except sqlite3.Error as error:
        raise PlutoError(f"The cache {path} cannot be used ({one_line(error)}). Delete it, and run again.") from error
