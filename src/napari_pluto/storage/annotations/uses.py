"""What a file's shapes can be to a slide: regions to analyse, objects to correct, or training labels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Mask
from napari_pluto.errors import PlutoError
from napari_pluto.storage.annotations.left_out import IGNORE, REVIEWED, cutouts, is_exclusion, leaves_out
from napari_pluto.storage.annotations.model import CELL, REGION, TILE, Annotation, ConversionNotes, in_batches

MAX_REGIONS = 200_000
LARGEST_NUCLEUS_UM2 = 1000


class Use(StrEnum):
    REGIONS = "regions"
    OBJECTS = "objects"
    LABELS = "labels"


def regions_among(batches: Iterable[list[Annotation]], report: ConversionNotes) -> list[Annotation]:
    """The areas that were drawn. Detections and tiles count only in a file that has none, or only holes."""
    drawn: list[Annotation] = []
    others: list[Annotation] = []
    count, has_regions = 0, False
    for batch in batches:
        for each in areas_among(batch, report):
            if each.object_type == REGION:
                drawn.append(each)
                has_regions = has_regions or not leaves_out(each.label)
            elif (count := count + 1) <= MAX_REGIONS and not has_regions:
                others.append(Annotation(each.geometry, each.class_name, each.class_colour, each.object_type))
        _require_few(len(drawn))
    if not has_regions:
        _require_few(count)
        return others + drawn
    report.count("Left out detections and tiles, because the file has drawn regions", count)
    return with_cutouts(drawn, report)


def with_cutouts(regions: list[Annotation], report: ConversionNotes) -> list[Annotation]:
    """Give the class Ignore* to regions that are holes only because of where they lie."""
    are_holes = cutouts([each.geometry for each in regions], [each.label for each in regions])
    report.count("Took 'normal' regions within 'metastases' for holes, as CAMELYON17 means them", int(are_holes.sum()))
    return [
        replace(each, class_name=IGNORE, name=each.label) if is_hole else each
        for each, is_hole in zip(regions, are_holes, strict=True)
    ]


@dataclass
class Sorter:
    """Tells nuclei or glands from the regions around them. Hand-drawn ones are annotations, just as regions are."""

    kind: str
    mpp: float
    report: ConversionNotes
    regions: list[Annotation] = field(default_factory=list)
    """This list is complete only once `objects` has been read to its end."""
    _places: list[Floats] = field(default_factory=lambda: [np.empty((0, 2))])

    def objects(self, batches: Iterable[list[Annotation]]) -> Iterator[list[Annotation]]:
        for batch in batches:
            found: list[Annotation] = []
            for each in areas_among(batch, self.report):
                if each.object_type == TILE or (each.object_type == CELL and self.kind != "nuclei"):
                    self.report.count(f"Left out {each.object_type}s, which are no {self.kind}")
                else:
                    (self.regions if self._may_be_region(each) else found).append(each)
            _require_few(len(self.regions))
            yield self._noted(found)
        if self.kind != "nuclei":
            yield from map(self._noted, in_batches(self._take_glands()))
        self.regions = with_cutouts(self.regions, self.report)

    @property
    def places(self) -> Floats:
        """(N, 2): a point in each object so far."""
        return np.concatenate(self._places)

    def holds_objects(self, areas: list[shapely.Geometry]) -> Mask:
        tree, holds = shapely.STRtree(areas), np.zeros(len(areas), bool)
        shapely.prepare(tree.geometries)
        for places in self._places:
            rows, near = tree.query(shapely.points(places))
            holds[near[shapely.contains_xy(tree.geometries[near], *places[rows].T)]] = True
        return holds

    def _may_be_region(self, each: Annotation) -> bool:
        return each.object_type == REGION and (
            self.kind != "nuclei" or is_mark(each) or each.geometry.area * self.mpp**2 > LARGEST_NUCLEUS_UM2
        )

    def _take_glands(self) -> list[Annotation]:
        """A gland may be of any size, so a region is known by what it holds."""
        shapes = np.array([each.geometry for each in self.regions], object)
        is_region = self.holds_objects(shapes.tolist()) | np.array(list(map(is_mark, self.regions)), bool)
        outer, inner = shapely.STRtree(shapely.point_on_surface(shapes)).query(shapes, "contains")
        is_held = (shapely.area(shapes[outer]) > 2 * shapely.area(shapes[inner])) & ~is_region[inner]
        is_region[outer[is_held]] = True
        glands = [self.regions[row] for row in np.flatnonzero(~is_region)]
        self.regions = [self.regions[row] for row in np.flatnonzero(is_region)]
        return glands

    def _noted(self, found: list[Annotation]) -> list[Annotation]:
        self._places.append(shapely.get_coordinates(shapely.point_on_surface([each.geometry for each in found])))
        return found


def is_mark(each: Annotation) -> bool:
    return each.class_name == REVIEWED or is_exclusion(each.label)


def areas_among(batch: list[Annotation], report: ConversionNotes) -> list[Annotation]:
    areas = [each for each, area in zip(batch, shapely.area([each.geometry for each in batch]), strict=True) if area]
    report.count("Left out points and lines, which enclose nothing", len(batch) - len(areas))
    return areas


def _require_few(count: int) -> None:
    if count > MAX_REGIONS:
        raise PlutoError(f"That file holds over {MAX_REGIONS:,} regions. Keep only the annotations, or merge them.")
