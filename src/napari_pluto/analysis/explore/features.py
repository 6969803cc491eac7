"""A slide's embeddings, cached in memory for interactive maps."""

import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_pluto.arrays import Floats, Labels
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.embeddings.embeddings import Embeddings
from napari_pluto.storage.embeddings.tiles import Raster

HELD_BYTES = 2**29
_SAMPLE = 6000
_BATCH = 4096


class FeatureCache:
    """Features stay in memory if they fit in `held_bytes`, or else are read from disk for each map. Thread-safe."""

    def __init__(self, embeddings: Embeddings, held_bytes: int = HELD_BYTES) -> None:
        self.embeddings, self.tiles = embeddings, embeddings.tiles
        self._fits = 4 * len(embeddings) * embeddings.width <= held_bytes
        self._all: Floats | None = None
        self._lock = threading.Lock()

    @cached_property
    def raster(self) -> Raster:
        return self.tiles.raster()

    @cached_property
    def sample(self) -> Floats:
        """The same few thousand tiles each time, to fit on."""
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.tiles))[:_SAMPLE]))

    def take(self, rows: Labels) -> Floats:
        return self.embeddings.take(rows) if (held := self.hold()) is None else held[rows]

    def map(self, function: Callable[[Floats], NDArray[Any]], progress: Progress = SILENT) -> NDArray[Any]:
        """Apply `function` to each (n, D) batch, and concatenate the results."""
        parts, done = [], 0
        for batch in self._batches():
            progress.stage("Drawing the map", done, len(self.tiles))
            parts.append(function(batch))
            done += len(batch)
        return np.concatenate(parts)

    def hold(self) -> Floats | None:
        """Read them all, once, if they fit."""
        with self._lock:
            if self._fits and self._all is None:
                self._all = self.embeddings.features()
            return self._all

    def _batches(self) -> Iterator[Floats]:
        if (held := self.hold()) is None:
            return self.embeddings.batches()
        return (held[start : start + _BATCH] for start in range(0, len(held), _BATCH))
