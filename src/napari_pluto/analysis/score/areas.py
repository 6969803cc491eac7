"""The areas that get a score: named regions less their holes, or else the slide's tissue."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import shapely

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError
from napari_pluto.storage.annotations.left_out import IGNORE, leaves_out
from napari_pluto.storage.annotations.regions import merge_regions
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.nuclei.columns import Source, store_of
from napari_pluto.storage.nuclei.table import NucleusTable

LEFT_OUT = IGNORE
TISSUE = "tissue"
MAX_AREAS = 5000
_FIRST_CLASS_ID = -(10**9)
"""No region has an id so low."""
_SLIVER = 1e-4
"""A share of an area. Rounding leaves gaps this small between tiles."""


@dataclass(frozen=True, eq=False)
class Samples:
    """Points all over an area, in level-0 pixels, with the map's label at each and the size that each stands for."""

    x: Floats
    y: Floats
    labels: Labels
    mm2: Floats


@dataclass(frozen=True)
class Area:
    name: str
    geometry: shapely.Geometry
    """On the slide, less its holes. It may be empty."""
    area_mm2: float
    """If some of it is not segmented, this is the area of the segmented part."""
    unsegmented_mm2: float = 0
    """The area of its tissue that is not segmented. If none of it is segmented and it has no tissue, its whole area."""
    region_id: int = 0
    """Of the stored named region, if it is one."""
    artefact_mm2: float | None = None
    """The ink, folds and blur that were cut out of it. It is None if they were kept, or not looked for."""
    extent: shapely.Geometry | None = None
    """What `area_mm2` is the size of, if that is not `geometry`."""
    samples: Samples | None = field(default=None, compare=False, repr=False)

    @property
    def measured(self) -> shapely.Geometry:
        return self.geometry if self.extent is None else self.extent


class SearchedArea(NamedTuple):
    searched: shapely.Geometry
    """What a model has segmented, or the user has marked as reviewed."""
    missed: shapely.Geometry
    """The rest of the tissue."""


def is_left_out(region: NamedRegion) -> bool:
    return leaves_out(region.label)


def outline_areas(regions: Sequence[NamedRegion], whole: shapely.Geometry) -> list[NamedRegion]:
    """Those that are to be scored, each with a name of its own, within `whole` and less what is left out."""
    kept = [region for region in regions if not is_left_out(region)]
    if len(kept) > MAX_AREAS:
        raise PlutoError(f"{len(kept):,} regions are too many to score one by one. Give at most {MAX_AREAS:,}.")
    holes = shapely.STRtree([merge_regions([region.geometry]) for region in regions if is_left_out(region)])

    def outline(region: NamedRegion) -> shapely.Geometry:
        area = merge_regions([region.geometry])
        area = area if whole.covers(area) else area.intersection(whole)
        near = holes.geometries[holes.query(area)]
        return polygons_of(area.difference(shapely.union_all(near)) if len(near) else area)

    names = _distinct_names(kept)
    return [
        NamedRegion(outline(each), name, class_of(each), id=each.id) for each, name in zip(kept, names, strict=True)
    ]


def class_of(region: NamedRegion) -> str:
    return region.label.strip().removesuffix("*")


def joined_by_class(outlined: Sequence[NamedRegion]) -> list[NamedRegion]:
    """One region for each class that has several."""
    shapes = defaultdict(list)
    for region in outlined:
        shapes[region.class_name].append(region.geometry)
    several = enumerate((name for name, each in shapes.items() if name and each[1:]), start=_FIRST_CLASS_ID)
    return [NamedRegion(polygons_of(shapely.union_all(shapes[name])), name, id=id) for id, name in several]


def without_holes(area: shapely.Geometry, regions: Sequence[NamedRegion]) -> shapely.Geometry:
    holes = [region.geometry for region in regions if is_left_out(region)]
    return polygons_of(area.difference(merge_regions(holes))) if holes else area


def without_glass_beside(
    ink: shapely.Geometry, tissue: shapely.Geometry, table: NucleusTable, coverage: SearchedArea | None
) -> shapely.Geometry:
    """Blotchy strokes pass for tissue, as does the glass between them. Such pieces touch ink and have no nuclei."""

    def is_glass(piece: shapely.Geometry) -> bool:
        if not ink.dwithin(piece, 1) or (coverage and coverage.missed.intersection(piece).area > 1):
            return False
        left, top, right, bottom = piece.bounds
        near = (table.x >= left) & (table.x <= right) & (table.y >= top) & (table.y <= bottom)
        return not shapely.contains_xy(piece, table.x[near], table.y[near]).any()

    shapely.prepare(ink)
    return shapely.MultiPolygon([piece for piece in shapely.get_parts(tissue) if piece.area and not is_glass(piece)])


def left_out_areas(regions: Sequence[NamedRegion], whole: shapely.Geometry, mpp: float) -> list[Area]:
    holes = [region for region in regions if is_left_out(region)]
    shapes = (polygons_of(merge_regions([hole.geometry]).intersection(whole)) for hole in holes)
    return [
        Area(name, shape, shape.area * (mpp / 1000) ** 2, region_id=hole.id)
        for hole, name, shape in zip(holes, _distinct_names(holes), shapes, strict=True)
    ]


def measure_area(region: NamedRegion, extent: shapely.Geometry, coverage: SearchedArea | None, mpp: float) -> Area:
    """`extent` is the part of the region that counts towards its size.

    Glass that was not searched counts only once all the region's tissue was, or it would thin out the densities.
    """
    area, missed, sliver = extent.area, 0.0, _SLIVER * extent.area
    if coverage and not coverage.searched.covers(extent):
        searched, tissue = (extent.intersection(each).area if each.intersects(extent) else 0 for each in coverage)
        if searched <= sliver:
            area, missed, extent = 0, tissue if tissue > sliver else area, shapely.Polygon()
        elif tissue > sliver:
            area, missed, extent = searched, tissue, polygons_of(extent.intersection(coverage.searched))
    mm2_a_pixel = (mpp / 1000) ** 2
    return Area(region.name, region.geometry, area * mm2_a_pixel, missed * mm2_a_pixel, region.id, extent=extent)


def coverage_of(tissue: shapely.Geometry, source: Source) -> SearchedArea | None:
    """None where all the nuclei are the user's own."""
    if not (store := store_of(source)):
        return None
    searched = [*source.corrections.reviewed()] if isinstance(source, CorrectedStore) else []
    for tile in store.tiles():
        core, covered = store.core(tile), store.covered(tile)
        searched.append(core if covered is None else polygons_of(covered.intersection(core)))
    everywhere = shapely.union_all([shapely.Polygon(), *searched])
    shapely.prepare(coverage := SearchedArea(everywhere, tissue.difference(everywhere) if searched else tissue))
    return coverage


def polygons_of(area: shapely.Geometry) -> shapely.Geometry:
    """Cutting also leaves lines and points, where shapes only touch."""
    if area.geom_type in ("Polygon", "MultiPolygon"):
        return area
    return shapely.MultiPolygon([part for part in shapely.get_parts(shapely.get_parts(area)) if part.area])


def _distinct_names(regions: Sequence[NamedRegion]) -> list[str]:
    names = [each.name.strip() or each.class_name.strip().removesuffix("*") for each in regions]
    times = Counter(names)
    taken = {name for name in names if name and times[name] == 1}
    numbers = {name or "Region": count(1) for name in names}

    def numbered(name: str) -> str:
        return next(new for number in numbers[name] if (new := f"{name} {number}") not in taken)

    return [name if name in taken else numbered(name or "Region") for name in names]
