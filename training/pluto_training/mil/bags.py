"""Bags of tile embeddings, and the scratch file from which training draws them in flat memory."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Protocol

import numpy as np

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError


class Bag(Protocol):
    """One slide's tiles, wherever they are kept."""

    @property
    def width(self) -> int: ...

    def __len__(self) -> int: ...

    def batches(self) -> Iterator[Floats]:
        """(n, width) at a time."""


@dataclass(frozen=True)
class ArrayBag:
    """Some `rows` of `features`, which bags may share."""

    features: Floats
    rows: Labels

    @property
    def width(self) -> int:
        return self.features.shape[1]

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self) -> Iterator[Floats]:
        yield self.features[self.rows]


@dataclass(frozen=True)
class LabelledBags:
    name: str
    classes: tuple[str, ...]
    names: Sequence[str]
    bags: Sequence[Bag]
    labels: Labels
    """Each bag's index in `classes`."""
    groups: Labels
    """The number of each bag's patient, from 0."""
    group_names: Sequence[str] | None = None
    """The name of each bag's patient, if patients are known."""


class BagFile:
    """Every bag's tiles in one file, shuffled, so that one short read is a fair sample of a slide.

    An embedding store keeps tiles in the slide's order, so sampling from it would read the whole slide at each step.
    """

    def __init__(self, file: IO[bytes], width: int) -> None:
        self.width = width
        self.sizes: list[int] = []
        self._file = file
        self._starts = [0]
        self._moments: list[Floats] = []
        self._digest = hashlib.sha256()

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    def add(self, name: str, bag: Bag) -> None:
        tiles, sums, done = np.empty((len(bag), self.width), np.float16), np.zeros((2, self.width)), 0
        places = np.random.default_rng(len(self.sizes)).permutation(len(bag))
        for batch in bag.batches():
            if not (np.abs(batch) <= np.finfo(np.float16).max).all():
                raise PlutoError(f"{name} has features that are not numbers, or are beyond 65,504. Embed it again.")
            tiles[places[done : done + len(batch)]] = batch
            sums += batch.sum(axis=0, dtype=np.float64), np.einsum("ij,ij->j", batch, batch, dtype=np.float64)
            done += len(batch)
        self._file.seek(self._starts[-1])
        self._file.write(tiles.data)
        self._starts.append(self._starts[-1] + tiles.nbytes)
        self.sizes.append(len(bag))
        self._moments.append(sums / len(bag))
        self._digest.update(sums.tobytes())

    def draw(self, bag: int, most: int, random: np.random.Generator) -> Floats:
        """Up to `most` different tiles, in float16. The run wraps round, so that every tile has the same chance."""
        size = self.sizes[bag]
        tiles = np.empty((min(most, size), self.width), np.float16)
        first = int(random.integers(size)) if most < size else 0
        for row, part in ((first, tiles[: size - first]), (0, tiles[size - first :])):
            self._file.seek(self._starts[bag] + row * tiles.strides[0])
            self._file.readinto(part.data)  # type: ignore[attr-defined]
        return tiles

    def mean_and_scale(self, bags: Labels) -> tuple[Floats, Floats]:
        """Each feature's mean and scale over these bags. A small slide counts as much as a large one."""
        mean, square = np.mean([self._moments[bag] for bag in bags], axis=0)
        variance = np.maximum(square - mean**2, 0)
        # The floor keeps a feature that hardly varies in training from being magnified on a slide where it does.
        return mean.astype(np.float32), np.sqrt(variance + 0.01 * variance.mean() + 1e-12).astype(np.float32)
