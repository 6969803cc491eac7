"""A head's objects in one tile's field, as polygons."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_pluto.analysis.seen import Seen
from napari_pluto.arrays import Labels
from napari_pluto.errors import Check
from napari_pluto.geometry import Box
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import TileGrid, TileIndex
from napari_pluto.storage.objects.objects import Objects, measure
from napari_pluto.storage.objects.outlines import Polygons

if TYPE_CHECKING:
    from napari_pluto.models.instances.segmenter import Segmenter

_BLANK_RANGE = 10
_IDS_PER_TILE = 100_000


class Field(NamedTuple):
    labels: Labels
    box: Box
    """What the labels cover, in level-0 pixels."""
    names: NDArray[np.object_]
    """The class of each id."""
    seen: Seen


def find_in_field(
    slide: Slide, grid: TileGrid, tile: TileIndex, wanted: Box | None, segmenter: "Segmenter", check: Check
) -> Field | None:
    """None if the field is blank."""
    from napari_pluto.models.backbone.known_tokens import KnownTokens

    field = grid.field(tile, wanted)
    box = field.scaled(grid.scale, grid.scale)
    pixels = slide.read_resized(box, int(field.width), int(field.height))
    if (pixels.max(axis=0).max(axis=0) - pixels.min(axis=0).min(axis=0) <= _BLANK_RANGE).all():
        return None
    seen = Seen(pixels, field, grid.scale, KnownTokens())
    found = segmenter.find(pixels, grid.padding(tile, wanted), check, seen.tokens)
    names = np.array(segmenter.card.classes, object)
    # With one class, a view serves for any id, which spares a search for the highest.
    names = np.broadcast_to(names[:1], np.iinfo(np.int32).max) if found.classes is None else names[found.classes]
    return Field(found.labels, box, names, seen)


def tile_objects(slide: Slide, grid: TileGrid, tile: TileIndex, polygons: Polygons, names: list[str]) -> Objects:
    """Measure the polygons, and give them ids that no other tile has."""
    return measure(polygons, names, slide.require_mpp(), 1 + (tile[1] * grid.columns + tile[0]) * _IDS_PER_TILE)
