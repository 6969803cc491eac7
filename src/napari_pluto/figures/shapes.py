"""Drawings of regions, and of nuclei and glands."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Labels, Mask, Pixels
from napari_pluto.colours import GRADE_COLOURS, GREY_COLOUR, Colour, class_colour, free_colour
from napari_pluto.figures.canvas import Canvas
from napari_pluto.figures.legend import Legend, Swatches
from napari_pluto.figures.scales import opaque
from napari_pluto.geometry import Box
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.storage.annotations.left_out import leaves_out
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.nuclei.table import NucleusTable
from napari_pluto.storage.nuclei.whole_cells import neighbourhood_um, rough_cells
from napari_pluto.storage.objects.objects import SCHEMA, Objects, joined
from napari_pluto.storage.objects.rings import rings_of
from napari_pluto.storage.positivity import GRADE_NAMES
from napari_pluto.storage.segmentation.segmentation import Segmentation

GRADE_KEY = Swatches("Positivity", dict(zip(GRADE_NAMES, GRADE_COLOURS, strict=True)))
_DOTS_FROM_UM, _LARGE_DOTS_FROM_UM = 1.1, 16
"""At these sizes of a pixel, a nucleus or a gland is about six pixels wide."""
_LINE_UM, _LARGE_LINE_UM = 0.8, 4
_DRAWING = "Drawing the outlines"
REGION_COLOUR = (255, 255, 0)
_RIM = np.array([(0, 0, 0, 200)], np.uint8)


class Outline(NamedTuple):
    """A region, with a dark rim that shows on any stain."""

    geometry: shapely.Geometry
    label: str
    colour: Colour
    is_left_out: bool = False
    """Such a region is dashed in a figure, and hatched in the viewer."""

    def draw(self, canvas: Canvas) -> Legend:
        canvas.progress.check()
        if self.geometry.is_empty or not canvas.box.overlaps(Box(*self.geometry.bounds)):
            return ()
        shape, width = self.geometry.simplify(canvas.step / 4, preserve_topology=False), max(1.5, canvas.em / 7)
        edges = shapely.get_rings(parts := shapely.get_parts(self.geometry if shape.is_empty else shape))
        lines = [shapely.get_coordinates(each) for each in (edges if len(edges) else parts)]
        canvas.lines(lines, _RIM, 1.6 * width)
        canvas.lines(lines, opaque(self.colour), width, self.is_left_out)
        if self.label and len(points := _within(np.concatenate(lines), canvas.box)):
            x, y = canvas.placed(points[points.sum(axis=1).argmin()])
            canvas.labels.append((x + width, y + width, self.label, self.colour))
        return ()


class Dots(NamedTuple):
    places: Floats
    """(N, 2), in level-0 pixels."""
    colour: Colour
    name: str = ""
    """For the legend."""

    def draw(self, canvas: Canvas) -> Legend:
        places = _within(self.places, canvas.box)
        diameter = max(canvas.em / 12, 3.5 / (canvas.um_per_pixel or 1))
        canvas.dots(places, np.full(len(places), diameter), np.broadcast_to(opaque(self.colour), (len(places), 4)))
        return [Swatches("", {self.name: self.colour})] if self.name else ()


@dataclass(frozen=True)
class ObjectsByClass:
    objects: Segmentation
    colours: Mapping[str, Colour] = field(default_factory=dict)
    """For classes that the objects have no colour for."""
    opacity: float = 1

    def draw(self, canvas: Canvas) -> Legend:
        known, drawn = {**self.colours, **self.objects.colours()}, set[str]()

        def colours_of(batch: Objects) -> Pixels:
            classes = batch.table["class"].combine_chunks().dictionary_encode()
            drawn.update(names := classes.dictionary.to_pylist())
            for name in sorted(set(names) - known.keys()):
                known[name] = free_colour(name, known.values())
            return opaque([known[name] for name in names])[classes.indices.to_numpy()]

        _draw_objects(canvas, self.objects, colours_of, self.opacity)
        kind = OBJECT_KINDS[self.objects.kind]
        if drawn == {kind.singular}:
            return [Swatches("", {kind.name.capitalize(): known[kind.singular]})]
        return [Swatches(kind.name.capitalize(), {name: known[name] for name in known if name in drawn})]


@dataclass(frozen=True, eq=False)
class NucleiByCode:
    objects: Segmentation
    table: NucleusTable
    codes: Labels
    """For each row of the table, its place in `colours`, or -1 for grey."""
    colours: Pixels
    """(K, 3)"""
    legend: Legend
    is_shown: Mask | None = None
    opacity: float = 1
    has_dots: bool = True
    """Whether they are drawn where they are too small for outlines. If not, that is left to a heatmap."""
    expansion_um: float | None = None
    """If given, the whole cells are outlined too."""

    def draw(self, canvas: Canvas) -> Legend:
        if not self.has_dots and are_dots(canvas.um_per_pixel):
            return ()
        palette, greys = opaque([*self.colours, GREY_COLOUR]), list[bool]()

        def colours_of(batch: Objects) -> Pixels:
            rows = self.table.rows_of(batch.table["id"].to_numpy())
            codes, is_shown = np.full(len(rows), -1), np.ones(len(rows), bool)
            codes[rows >= 0] = self.codes[rows[rows >= 0]]
            if self.is_shown is not None:
                is_shown[rows >= 0] = self.is_shown[rows[rows >= 0]]
            greys.append(bool((is_shown & (codes < 0)).any()))
            return palette[codes] * is_shown[:, None]

        _draw_objects(canvas, self.objects, colours_of, self.opacity, self._cells if self.expansion_um else None)
        grey = "Not scored" if len(self.colours) else "Nuclei"
        return [*self.legend, Swatches("", {grey: GREY_COLOUR} if any(greys) else {})]

    def _cells(self, nuclei: Objects) -> list[Floats]:
        assert self.expansion_um is not None
        mpp, ids = self.table.mpp, nuclei.table["id"].to_numpy()
        near = self.objects.touching(shapely.box(*nuclei.extent.widened(neighbourhood_um(self.expansion_um) / mpp)))
        others = near.rows(~np.isin(near.table["id"].to_numpy(), ids))
        cells = rough_cells(joined([Objects(nuclei.table.select(SCHEMA.names)), others]), mpp, self.expansion_um)
        return [*map(shapely.get_coordinates, cells[: len(nuclei)])]


def region_outline(region: NamedRegion) -> Outline:
    if leaves_out(region.label):
        name = region.name or ("Left out" if region.class_name.endswith("*") else region.class_name)
        return Outline(region.geometry, name, GREY_COLOUR, is_left_out=True)
    colour = region.colour or (class_colour(region.class_name) if region.class_name else REGION_COLOUR)
    return Outline(region.geometry, region.title, colour)


def hotspot_outline(circle: shapely.Geometry, rank: int) -> Outline:
    return Outline(circle, f"Hotspot {rank}", (255, 255, 255))


def are_dots(um_per_pixel: float | None, is_large: bool = False) -> bool:
    """Whether objects are too small at this scale for their outlines to matter."""
    return (um_per_pixel or 0) >= (_LARGE_DOTS_FROM_UM if is_large else _DOTS_FROM_UM)


def _within(points: Floats, box: Box) -> Floats:
    return points[((points >= box[:2]) & (points <= box[2:])).all(axis=1)]


def _draw_objects(
    canvas: Canvas,
    objects: Segmentation,
    colours_of: Callable[[Objects], Pixels],
    opacity: float,
    cells_of: Callable[[Objects], list[Floats]] | None = None,
) -> None:
    """A tile at a time."""
    is_large, um = OBJECT_KINDS[objects.kind].is_large, canvas.um_per_pixel or 1
    as_dots = are_dots(canvas.um_per_pixel, is_large)
    width = max(1, min((_LARGE_LINE_UM if is_large else _LINE_UM) / um, canvas.em / 8))
    for batch in objects.near(canvas.box, not as_dots, lambda *steps: canvas.progress.stage(_DRAWING, *steps)):
        colours = np.rint(colours_of(batch) * np.array([1, 1, 1, opacity])).astype(np.uint8)
        if as_dots:
            canvas.dots(batch.centres, 2 * np.sqrt(batch.table["area_um2"].to_numpy() / np.pi) / um, colours)
        else:
            rings = rings_of(batch.table["geometry"].combine_chunks())
            canvas.lines(np.split(rings.points, np.cumsum(rings.lengths)[:-1]), colours[rings.owners], width)
            if cells_of:
                canvas.lines(cells_of(batch), colours, max(1, width / 2))
