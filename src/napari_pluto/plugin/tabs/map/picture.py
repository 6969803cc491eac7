"""A map as the arrays of a lazy multiscale Labels layer. They show the tiles that were read, and never read one."""

from collections.abc import Iterator, Sequence

import numpy as np
from napari.utils.colormaps import CyclicLabelColormap
from numpy.typing import NDArray

from napari_pluto.arrays import Labels as Indices
from napari_pluto.colours import Colour
from napari_pluto.figures.scales import probability_colours
from napari_pluto.geometry import Box
from napari_pluto.plugin.compat.labels import HookedLabels
from napari_pluto.plugin.layers.level import LazyLevel
from napari_pluto.slide.pyramid import halved_shapes
from napari_pluto.storage.maps.store import PATCH, SIDE, Tile
from napari_pluto.storage.maps.tissue_map import TissueMap

Codes = NDArray[np.uint8]
"""0 is clear, 1 to 100 is a probability in percent, and `CLASS_CODE` plus a label is a class."""
CLASS_CODE = 100
FINE, COARSE = 1, PATCH
"""The steps, in squares, at which a tile is read."""


class Labels(HookedLabels):
    """napari takes a layer's type from the name of its class."""


class MapPicture:
    """Its levels lie on the slide's own pixels, since the last squares would reach past the slide's edge."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height, self.square = width, height, 1.0
        self.tiles: dict[int, dict[Tile, Codes]] = {FINE: {}, COARSE: {}}
        """By step."""
        self.levels = [_Level(self, shape) for shape in halved_shapes(height, width)]

    def step_of(self, shape: tuple[int, int]) -> int:
        """The step that the level of this shape needs."""
        return FINE if self.width / shape[1] < (COARSE - 1) * self.square else COARSE

    def draw(self, shape: tuple[int, int], box: Box) -> Codes:
        """Draw a box of a level's pixels. A coarse tile stands in for a fine one that has not been read yet."""
        left, top, right, bottom = map(int, box)
        rows, columns = (
            ((np.arange(start, stop) + 0.5) * (side / count / self.square)).astype(np.intp)
            for start, stop, side, count in ((top, bottom, self.height, shape[0]), (left, right, self.width, shape[1]))
        )
        codes, parts = np.zeros((len(rows), len(columns)), np.uint8), list(_by_tile(columns))
        steps = (FINE, COARSE) if self.step_of(shape) == FINE else (COARSE, FINE)
        for row, band, down in _by_tile(rows):
            for column, part, across in parts:
                for step in steps:
                    if (tile := self.tiles[step].get((column, row))) is not None:
                        codes[band, part] = tile.take(down // step, 0, mode="clip").take(across // step, 1, mode="clip")
                        break
        return codes

    def code_at(self, x: float, y: float) -> int:
        if not (0 <= x < self.width and 0 <= y < self.height):
            return 0
        return int(self.draw(self.levels[0].shape, Box(int(x), int(y), int(x) + 1, int(y) + 1))[0, 0])


def read_codes(found: TissueMap, tile: Tile, step: int, heat_class: str | None) -> Codes:
    """A tile's classes, or one class's probability."""
    squares = [slice(min(each.start + step // 2, each.stop - 1), each.stop, step) for each in found.squares_of(tile)]
    if heat_class is not None:
        return np.rint(CLASS_CODE * found.heatmap(heat_class, *squares)).astype(np.uint8)
    labels = found.labels(*squares)
    return np.where(labels > 0, labels + CLASS_CODE, 0).astype(np.uint8)


def colormap(colours: Sequence[Colour]) -> CyclicLabelColormap:
    classes = np.array([(*colour, 255) for colour in colours]).reshape(-1, 4)
    return CyclicLabelColormap(colors=np.vstack([probability_colours(), classes]) / 255)


def _by_tile(squares: Indices) -> Iterator[tuple[int, slice, Indices]]:
    """Each row or column of tiles that rising squares fall in, which of them do, and where in the tile."""
    tiles, firsts, counts = np.unique(squares // SIDE, return_index=True, return_counts=True)
    for tile, part in zip(tiles.tolist(), map(slice, firsts, firsts + counts), strict=True):
        yield tile, part, squares[part] % SIDE


class _Level(LazyLevel):
    def __init__(self, picture: MapPicture, shape: tuple[int, int]) -> None:
        super().__init__(shape, np.uint8)
        self._picture = picture

    def draw(self, box: Box) -> Codes:
        return self._picture.draw(self.shape, box)
