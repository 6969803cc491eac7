"""Mapping a slide, several tiles at a time. torch is imported only when a tile needs the network."""

import math
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.analysis.resolution import require_detail
from napari_pluto.analysis.warm import LastModel
from napari_pluto.arrays import Mask
from napari_pluto.errors import Check
from napari_pluto.models.cards import file_digest, head_name
from napari_pluto.models.maps.card import PATCH, REACH, STRIDE, MapNetwork
from napari_pluto.models.maps.head_file import read_map_weights
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import TileGrid, tile_grid
from napari_pluto.storage.maps.store import BLOCK, FEATURE_MARGIN, SIDE, MapGrid, MapRecord, TaughtLayer, Tile
from napari_pluto.storage.maps.tissue_map import TissueMap

if TYPE_CHECKING:
    from napari_pluto.models.maps.mapper import Mapper

_last = LastModel["Mapper"]()


def grid_for(slide: Slide | SlideStore, network: MapNetwork) -> TileGrid:
    """A tile's margin is whole windows, and holds all that its squares depend on."""
    require_detail(slide, network.mpp, "this head needs")
    scale = network.mpp / slide.require_mpp()
    return tile_grid(slide.width, slide.height, scale, SIDE * STRIDE, max(REACH, network.window))


def record_for(store: Slide | SlideStore, head: Path) -> MapRecord:
    weights = read_map_weights(head)
    card, tiles = weights.card, grid_for(store, weights.card.network)
    grid = MapGrid(
        width=store.width,
        height=store.height,
        mpp=store.require_mpp(),
        square=tiles.scale * STRIDE,
        rows=math.ceil(tiles.height / STRIDE),
        columns=math.ceil(tiles.width / STRIDE),
        network=weights.network_digest,
        classes=card.network_classes,
    )
    taught = TaughtLayer(**{name: array.tolist() for name, array in weights.taught.items()}) if weights.taught else None
    made_by = {"head_name": head_name(head), "head_sha256": file_digest(head)}
    return MapRecord(**made_by, grid=grid, classes=card.classes, colours=card.colours, taught=taught)


class TileMapper:
    """Maps and stores the tiles that a map lacks, in any lane. They share the windows in which they overlap.

    Of a tile it maps the blocks under the map's area or under `also`, and those that were mapped before. A shape
    that is None is the whole slide.
    """

    def __init__(self, slide: Slide, found: TissueMap, mapper: "Mapper", also: shapely.Geometry | None = None) -> None:
        from napari_pluto.models.maps.mapper import WindowCache

        self._slide, self._stored, self._mapper = slide, found.stored_tiles, mapper
        self._grid, self._cache = grid_for(slide, mapper.settings), WindowCache()
        self.missing = {
            tile: found.blocks_under(found.area, tile) | found.blocks_under(also, tile) | self._stored.blocks(tile)
            for tile in found.missing_tiles()
        }

    def all_of(self, tiles: Sequence[Tile], check: Check = lambda: None) -> Generator[Tile, None, None]:
        """Give each in order, once it is stored."""
        # The number of lanes depends on the whole slide, so that a resumed run rounds numbers as the first one did.
        with self._mapper.lanes(self._grid.rows * self._grid.columns) as lanes:
            yield from in_lanes(self.map, tiles, lanes.pool, lanes.count, check)

    def map(self, tile: Tile, check: Check) -> Tile:
        blocks, grid, window = self.missing[tile], self._grid, self._mapper.settings.window
        field = grid.field(tile)
        pixels = self._slide.read_resized(field.scaled(grid.scale, grid.scale), int(field.width), int(field.height))
        left, top = tile[0] * grid.side - int(field.left), tile[1] * grid.side - int(field.top)
        is_needed = _in_reach(len(pixels), top, window) @ blocks @ _in_reach(pixels.shape[1], left, window).T
        first = int(field.top // window), int(field.left // window)
        probabilities, features = self._mapper.map(pixels, check, self._cache, first, is_needed)
        side = grid.side // PATCH + 2 * FEATURE_MARGIN
        features = with_margin(features)[:, top // PATCH :, left // PATCH :][:, :side, :side]
        probabilities = probabilities[:, top // STRIDE :, left // STRIDE :][:, :SIDE, :SIDE]
        _, rows, columns = probabilities.shape
        is_mapped = blocks.repeat(BLOCK, 0).repeat(BLOCK, 1)[:rows, :columns]
        self._stored.write(tile, probabilities * is_mapped, features, blocks)
        return tile


def _in_reach(length: int, core_start: int, window: int) -> Mask:
    """(windows, blocks), along one side of a field: whether a block of its core depends on a window."""
    windows, blocks = np.arange(0, length, window)[:, None], core_start + np.arange(0, SIDE, BLOCK) * STRIDE
    return (windows < blocks + BLOCK * STRIDE + REACH) & (windows + window > blocks - REACH)


def with_margin(features: NDArray[np.int8]) -> NDArray[np.int8]:
    return np.pad(features, [(0, 0), *[(FEATURE_MARGIN, FEATURE_MARGIN)] * 2], "edge")


def warm_mapper(head: Path, device: str, progress: Progress = SILENT) -> "Mapper":
    """The last network that was used stays loaded."""

    def load() -> "Mapper":
        from napari_pluto.models.maps.mapper import load_mapper

        return load_mapper(head, device, progress)

    return _last.get((read_map_weights(head).network_digest, device), load, progress)
