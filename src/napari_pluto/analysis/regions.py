"""The `region` option of the analyses that work on one area."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import shapely
from pydantic import BaseModel, ConfigDict

from napari_pluto.analysis.options import Shape
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import whole_box
from napari_pluto.progress import SILENT
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.left_out import leaves_out
from napari_pluto.storage.annotations.placement import require_on_slide
from napari_pluto.storage.annotations.regions import kept_and_left_out, merge_regions, read_named_regions


class OnlyHoles(BaseModel):
    """What a file gives if it has holes and no region around them. They are cut out of the tissue."""

    model_config = ConfigDict(frozen=True)

    holes: Shape


RegionOption: TypeAlias = Shape | OnlyHoles | Path | None
"""A path is an annotation file, or a folder with one for each slide."""


def read_region(given: RegionOption, slide: Slide) -> shapely.Geometry | OnlyHoles | None:
    """Read the option's file, or mend its shape, and check that it fits the slide."""
    if isinstance(given, Path):
        area, holes = kept_and_left_out(regions := read_named_regions(given, slide))
        if labels := sorted({each.label for each in regions if leaves_out(each.label)}):
            SILENT.warn(f"Left out: {', '.join(map(repr, labels[:5]))}{' and others' if labels[5:] else ''}.")
        if area is not None and area.is_empty:
            raise PlutoError(f"The regions of {given.name} are all left out: its holes cover them.")
        return OnlyHoles(holes=holes) if area is None else area
    if not isinstance(given, shapely.Geometry):
        return given
    is_sound = isinstance(given, shapely.Polygon | shapely.MultiPolygon) and given.is_valid
    shape = given if is_sound else merge_regions([given])
    require_on_slide([shape], slide)
    return shape


def region_shape(
    given: RegionOption, store: SlideStore, tissue: Callable[[], shapely.Geometry] | None
) -> shapely.Geometry | None:
    """The area that the option means. With no `tissue`, holes are cut out of the whole slide."""
    region = read_region(given, store.slide) if isinstance(given, Path) else given
    if not isinstance(region, OnlyHoles):
        return region
    return (tissue() if tissue else shapely.box(*whole_box(store))).difference(region.holes)
