"""Every edit of a slide's regions, for Python and the viewer alike."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import shapely

from napari_pluto.analysis.maps.analysis import MapTissue
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.score.areas import LEFT_OUT, MAX_AREAS, is_left_out
from napari_pluto.analysis.tissue.finding import tissue_without_margin
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import whole_box
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.project import Out, store_for
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.corrections import REGION_EDIT, NamedRegion
from napari_pluto.storage.corrections.pending_edit import mended
from napari_pluto.storage.maps.tissue_map import TissueMap

RegionOrName = NamedRegion | str
_SLIVER_PX = 0.05
"""Rounding leaves strips along a shared border. A piece whose area is under this times its perimeter is one."""


@dataclass(frozen=True)
class Regions:
    """A slide's regions and holes. Each edit is on disk when it returns, is one step to undo, and leaves valid shapes.

    An edit gives the region as it then is, with a new `id`.
    """

    store: SlideStore
    progress: Progress = SILENT

    def __iter__(self) -> Iterator[NamedRegion]:
        return iter(self.store.corrections().regions())

    def __getitem__(self, wanted: RegionOrName) -> NamedRegion:
        return self._find([wanted])[0]

    def __repr__(self) -> str:
        return f"Regions({self.store.name!r}, {[each.title for each in self]})"

    def add(self, shape: shapely.Geometry, name: str = "", *, is_hole: bool = False) -> NamedRegion:
        """A hole is cut out of every region. With no name, or one that is taken, it gets a number."""
        return self._add_one(NamedRegion(shape, name, LEFT_OUT if is_hole else ""))

    def add_all(self, regions: Sequence[NamedRegion], stem: str = "Region") -> list[NamedRegion]:
        """Add those that are on the slide and new, and give them. Unnamed ones get `stem` and a number."""
        held, whole = list(self), self._whole
        if len(held) + len(regions) > MAX_AREAS:
            raise PlutoError(f"{len(held) + len(regions):,} regions are too many to score. Keep to {MAX_AREAS:,}.")
        shapes = zip(regions, mended([each.geometry for each in regions]), strict=True)
        regions = [replace(each, geometry=shape) for each, shape in shapes if shape.area and whole.intersects(shape)]
        if not regions:
            raise PlutoError("That encloses nothing on the slide. Regions are in the slide's level-0 pixels.")
        known = {(each.geometry.wkb, is_left_out(each)) for each in held}
        new = [each for each in regions if (each.geometry.wkb, is_left_out(each)) not in known]
        return self._change(_with_own_names(new, stem, {each.title for each in held}))

    def add_rest(self, name: str = "Everything else") -> NamedRegion:
        """The tissue that is in no region."""
        taken = shapely.union_all([each.geometry for each in self if not is_left_out(each)])
        rest = self._tidied(tissue_without_margin(self.store, self.progress).difference(taken))
        if rest.is_empty:
            raise PlutoError("There is no tissue outside the regions.")
        return self._add_one(NamedRegion(rest, name))

    def add_from_map(self, class_name: str, tissue_map: TissueMap | None = None) -> NamedRegion:
        """All of one class, as one region. By default the map is the slide's latest, with its corrections."""
        found = tissue_map or self.latest_map()
        found.label_of(class_name)  # It refuses a class that the map lacks.
        pieces = [each.geometry for each in found.annotations(self.progress) if each.class_name == class_name]
        if not pieces:
            raise PlutoError(f"The map has found no {class_name}.")
        if found.missing_tiles():
            self.progress.warn("Only part of the slide is mapped, so the region covers that part alone.")
        return self._add_one(NamedRegion(shapely.MultiPolygon(pieces), "", class_name, found.colours[class_name]))

    def latest_map(self) -> TissueMap:
        if (latest := MapTissue.latest(self.store, self.progress)) is None:
            raise PlutoError("This slide has no tissue map yet. Map its tissue first.")
        return latest[1]

    def reshape(self, region: RegionOrName, shape: shapely.Geometry) -> NamedRegion:
        """Give it another outline, which is mended if it crosses itself."""
        return self._reshaped(self[region], shape)

    def merge(self, region: RegionOrName, *others: RegionOrName | shapely.Geometry) -> NamedRegion:
        """Add shapes or other regions to it. Those regions are removed."""
        region = self[region]
        shape, absorbed = self._union(others)
        return self._reshaped(region, region.geometry.union(shape), absorbed)

    def subtract(self, region: RegionOrName, *others: RegionOrName | shapely.Geometry) -> NamedRegion:
        """Take shapes or other regions out of it. Those regions stay."""
        region, shape = self[region], self._union(others)[0]
        if not region.geometry.intersection(shape).area:
            raise PlutoError(f"That does not overlap '{region.title}', so nothing was taken away.")
        return self._reshaped(region, region.geometry.difference(shape))

    def expand(self, region: RegionOrName, distance_um: float) -> NamedRegion:
        """Move its border outwards, or with a negative distance inwards."""
        if not math.isfinite(distance_um):
            raise PlutoError("The distance is no number. Give it in microns.")
        region, distance = self[region], distance_um / self.store.require_mpp()
        pieces, moved = shapely.get_parts(region.geometry), []
        for done, piece in enumerate(pieces):  # A map's region has thousands.
            self.progress.stage("Moving the border", done, len(pieces))
            moved.append(piece.buffer(distance))
        return self._reshaped(region, shapely.union_all(moved))

    def rename(self, region: RegionOrName, name: str) -> NamedRegion:
        """A region that was named after its class takes the new name as its class too. A hole stays a hole."""
        if not name.strip():
            raise PlutoError("A region needs a name.")
        old = self[region]
        is_class = old.name in ("", old.class_name) and old.class_name and not is_left_out(old)
        return self._replaced(old, _renamed(replace(old, class_name=name) if is_class else old, name))

    def delete(self, *regions: RegionOrName) -> None:
        self._change([], self._find(regions))

    def undo(self) -> None:
        """Take back the slide's last edit, which must have been of its regions."""
        if (corrections := self.store.corrections()).history()[0] != REGION_EDIT:
            raise PlutoError("The last edit was not of regions.")
        corrections.undo()

    def redo(self) -> None:
        if (corrections := self.store.corrections()).history()[1] != REGION_EDIT:
            raise PlutoError("No edit of regions has been undone.")
        corrections.redo()

    @property
    def _whole(self) -> shapely.Geometry:
        return shapely.box(*whole_box(self.store))

    def _find(self, wanted: Sequence[RegionOrName]) -> list[NamedRegion]:
        by_key = defaultdict[int | str, list[NamedRegion]](list)
        for each in self:
            for key in (each.id, each.title):
                by_key[key].append(each)

        def one(given: RegionOrName) -> NamedRegion:
            name = given if isinstance(given, str) else given.title
            found = by_key[name] if isinstance(given, str) else by_key[given.id] or by_key[name]
            if len(found) != 1:
                raise PlutoError(f"The slide has {len(found) or 'no'} regions named '{name}'.")
            return found[0]

        return list(map(one, wanted))

    def _union(self, given: Sequence[RegionOrName | shapely.Geometry]) -> tuple[shapely.Geometry, list[NamedRegion]]:
        regions = self._find([each for each in given if not isinstance(each, shapely.Geometry)])
        shapes = mended([each for each in given if isinstance(each, shapely.Geometry)])
        return shapely.union_all([*shapes, *(each.geometry for each in regions)]), regions

    def _tidied(self, shape: shapely.Geometry) -> shapely.Geometry:
        (shape,) = mended([shape])
        pieces = shapely.get_parts(shape if self._whole.covers(shape) else mended([shape.intersection(self._whole)]))
        pieces = pieces[shapely.area(pieces) > _SLIVER_PX * shapely.length(pieces)]
        return pieces[0] if len(pieces) == 1 else shapely.MultiPolygon(pieces)

    def _add_one(self, region: NamedRegion) -> NamedRegion:
        if not (added := self.add_all([replace(region, geometry=self._tidied(region.geometry))])):
            raise PlutoError("The slide has that region already.")
        return added[0]

    def _reshaped(self, old: NamedRegion, shape: shapely.Geometry, absorbed: Sequence[NamedRegion] = ()) -> NamedRegion:
        if (shape := self._tidied(shape)).is_empty:
            raise PlutoError(f"That would leave nothing of '{old.title}'. Delete it instead.")
        return self._replaced(old, replace(old, geometry=shape), absorbed)

    def _replaced(self, old: NamedRegion, new: NamedRegion, absorbed: Sequence[NamedRegion] = ()) -> NamedRegion:
        # Nothing is added if another region is the very same.
        return old if new == old and not absorbed else next(iter(self._change([new], [old, *absorbed])), new)

    def _change(self, add: Sequence[NamedRegion], remove: Sequence[NamedRegion] = ()) -> list[NamedRegion]:
        before = {each.id for each in self}
        self.progress.check()
        self.store.corrections().change_regions(add, [each.id for each in remove])
        self.store.forget_options(Score.name, "regions")  # The slide's own now replace any that a run was given.
        return [each for each in self if each.id not in before]


def open_regions(slide: Slide | str | os.PathLike[str], out: Out = None) -> Regions:
    """The regions that are drawn on a slide, in the project `out` or else the default project."""
    return Regions(store_for(slide, out))


def _with_own_names(regions: list[NamedRegion], stem: str, taken: set[str]) -> list[NamedRegion]:
    """Give each a name of its own. The names are stored, so that deleting one region does not renumber the others."""
    given = [each.name or ("" if each.class_name.endswith("*") else each.class_name) for each in regions]
    free = {name for name, times in Counter(given).items() if name and times == 1} - taken
    taken, numbers = taken | free, defaultdict[str, Iterator[int]](lambda: count(1))

    def named(region: NamedRegion, name: str) -> NamedRegion:
        first = name or ("Hole" if is_left_out(region) else stem)
        if name not in free:
            name = next(new for number in numbers[first] if (new := f"{first} {number}") not in taken)
        return _renamed(region, name)

    return list(map(named, regions, given))


def _renamed(region: NamedRegion, name: str) -> NamedRegion:
    """Rename a region. A hole stays a hole, whatever it is called."""
    return replace(region, name=name, class_name=region.class_name or (LEFT_OUT if is_left_out(region) else ""))
