"""Mapping a slide, several tiles at a time. torch is imported only when a tile needs the network."""

import math
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from napari_pluto.analysis.lanes import in_lanes
from napari_pluto.analysis.resolution import require_detail
from napari_pluto.analysis.warm import LastModel
from napari_pluto.errors import Check
from napari_pluto.models.cards import file_digest
from napari_pluto.models.maps.card import PATCH, REACH, STRIDE, MapNetwork
from napari_pluto.models.maps.head_file import read_map_weights
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import TileGrid, tile_grid
from napari_pluto.storage.maps.store import FEATURE_MARGIN, SIDE, MapGrid, MapRecord, TaughtLayer, Tile

if TYPE_CHECKING:
    from napari_pluto.models.maps.mapper import Mapper

MappedTile = tuple[Tile, NDArray[np.uint8], NDArray[np.int8]]
"""With its probabilities and features, as they are stored."""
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


def head_name(head: Path) -> str:
    return head.stem.encode(errors="replace").decode()


def map_tiles(
    slide: Slide, tiles: Sequence[Tile], mapper: "Mapper", check: Check = lambda: None
) -> Generator[MappedTile, None, None]:
    grid = grid_for(slide, mapper.settings)
    # The number of lanes depends on the whole slide, so that a resumed run rounds numbers as the first one did.
    with mapper.lanes(grid.rows * grid.columns) as lanes:
        yield from in_lanes(tile_mapper(slide, mapper), tiles, lanes.pool, lanes.count, check)


def tile_mapper(slide: Slide, mapper: "Mapper") -> Callable[[Tile, Check], MappedTile]:
    """Its tiles share the windows in which they overlap."""
    from napari_pluto.models.maps.mapper import WindowCache

    grid, window, cache = grid_for(slide, mapper.settings), mapper.settings.window, WindowCache()

    def work(tile: Tile, check: Check) -> MappedTile:
        field = grid.field(tile)
        pixels = slide.read_resized(field.scaled(grid.scale, grid.scale), int(field.width), int(field.height))
        probabilities, features = mapper.map(
            pixels, check, cache, (int(field.top // window), int(field.left // window))
        )
        left, top = tile[0] * grid.side - int(field.left), tile[1] * grid.side - int(field.top)
        side = grid.side // PATCH + 2 * FEATURE_MARGIN
        features = with_margin(features)[:, top // PATCH :, left // PATCH :][:, :side, :side]
        return tile, probabilities[:, top // STRIDE :, left // STRIDE :][:, :SIDE, :SIDE], features

    return work


def with_margin(features: NDArray[np.int8]) -> NDArray[np.int8]:
    return np.pad(features, [(0, 0), *[(FEATURE_MARGIN, FEATURE_MARGIN)] * 2], "edge")


def warm_mapper(head: Path, device: str, progress: Progress = SILENT) -> "Mapper":
    """The last network that was used stays loaded."""

    def load() -> "Mapper":
        from napari_pluto.models.maps.mapper import load_mapper

        return load_mapper(head, device, progress)

    return _last.get((read_map_weights(head).network_digest, device), load, progress)
