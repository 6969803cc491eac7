"""A few fields that stand for a slide's colours."""

import math

import numpy as np
import shapely

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box, whole_box
from napari_pluto.slide.slide import Slide

SAMPLE_MPP = 1.0
_FIELD_UM = 128
_FIELDS = 48
_MOST_PLACES_A_SIDE = 256


def sample_fields(slide: Slide, area: shapely.Geometry) -> list[Pixels]:
    """Spread evenly over an area, and the same each time. Each is within the area's bounds and on the slide."""
    area = area.intersection(shapely.box(*whole_box(slide)))
    if not area.area:
        raise PlutoError(f"That area lies outside {slide.path.name}. Choose an area on the slide.")
    mpp, bounds = slide.require_mpp(), Box(*area.bounds)
    side = min(_FIELD_UM / mpp, max(bounds.width, bounds.height))
    width, height = min(side, bounds.width), min(side, bounds.height)
    lefts, tops = (
        np.linspace(start, stop - size, min(_MOST_PLACES_A_SIDE, math.ceil((stop - start) / size - 1e-6)))
        for start, stop, size in ((bounds.left, bounds.right, width), (bounds.top, bounds.bottom, height))
    )
    x, y = (axis.ravel() for axis in np.meshgrid(lefts, tops))
    shapely.prepare(area)
    places = np.column_stack([x, y, x + width, y + height])
    inside = places[shapely.contains_xy(area, x + width / 2, y + height / 2)]
    if len(inside) < _FIELDS / 4:
        inside = places[shapely.intersects(area, shapely.box(*places.T))]
    chosen = np.random.default_rng(0).permutation(inside if len(inside) else places)[:_FIELDS]
    return [slide.read(Box(*box), max(SAMPLE_MPP, mpp)) for box in chosen.tolist()]
