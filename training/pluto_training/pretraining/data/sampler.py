"""Drawing tiles of tissue at random: first a file, each as often as the next, then a resolution, then a place."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import Box
from pluto_training.pretraining.data.catalogue import group_shares, read_entry, read_groups
from pluto_training.pretraining.data.open_files import Opened, OpenFiles
from pluto_training.pretraining.recipe import Tiles

_MOST_TRIES, _MOST_PLACES = 200, 8
_ENLARGEMENT = 1.1
_LEAST_CONTRAST = 4


class Sampler:
    """A `TileSource` over a catalogue. `mpps` has each source's given resolution, for entries that have none."""

    def __init__(self, catalogue: Path, weights: Sequence[float], mpps: Sequence[float | None], tiles: Tiles) -> None:
        self.catalogue, self.mpps, self.tiles = catalogue, mpps, tiles
        self.files = OpenFiles()
        self.groups = read_groups(catalogue)
        self.shares = group_shares(self.groups, weights, tiles)

    def __call__(self, visit: Generator, random: Generator, faults: list[str]) -> Pixels:
        fault = "The tiles are blank."
        for _ in range(_MOST_TRIES):
            group = self.groups[visit.choice(len(self.groups), p=self.shares)]
            # An image may be a single tile, which a batch should not hold twice.
            entry = read_entry(
                self.catalogue, group.first + int((random if group.kind == "image" else visit).integers(group.count))
            )
            try:
                if (
                    tile := self._tile(self.files.open(entry, entry.mpp or self.mpps[group.source]), random)
                ) is not None:
                    return tile
            except (PlutoError, OSError) as error:
                faults.append(fault := one_line(error))
        raise PlutoError(f"No tile of tissue was found in {_MOST_TRIES} tries. {fault}")

    def _tile(self, opened: Opened, random: Generator) -> Pixels | None:
        """A blank place is drawn again on the same slide and at the same resolution, which keeps both in balance."""
        slide, size = opened.slide, self.tiles.size
        room = min(slide.width, slide.height)
        steps = [mpp / slide.mpp for mpp in self.tiles.mpps] if slide.mpp else []
        # A picture of unknown resolution, or one that holds no whole tile at any, is taken as it is.
        step = random.choice([each for each in steps if each >= 1 / _ENLARGEMENT and each * size <= room] or [1.0])
        size = min(size, room)
        span = size * step
        last = np.array([slide.width, slide.height]) - span
        for _ in range(_MOST_PLACES):
            centre = opened.place(random)
            left, top = map(int, random.uniform(0, last) if centre is None else np.clip(centre - span / 2, 0, last))
            tile = slide.read_resized(Box(left, top, left + span, top + span), size, size)
            if tile[::3, ::3].std(axis=(0, 1)).max() >= _LEAST_CONTRAST:
                return tile
        return None
