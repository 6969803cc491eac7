"""Turning a box of objects into a label image to paint on, and the painted image back into an edit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import shapely
from scipy import ndimage

from napari_pluto.arrays import Labels, Mask
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.corrections.corrections import Change, Corrections
from napari_pluto.storage.objects.objects import Objects
from napari_pluto.storage.objects.outlines import rasterise, trace

MAX_CHECKOUT_PIXELS = 4096**2
MIN_PIECE_PIXELS = 8
"""A smaller piece or hole is taken for a slip of the hand, and ignored."""


@dataclass(frozen=True)
class Checkout:
    corrections: Corrections
    box: Box
    objects: Objects
    labels: Labels
    """Row `n` of `objects` has the id `n + 1`. Paint on a copy."""

    @property
    def step(self) -> float:
        return self.box.width / int(self.labels.shape[1])

    def class_names(self) -> dict[int, str]:
        return dict(enumerate(self.objects.table["class"].to_pylist(), start=1))

    def commit(
        self, painted: Labels, new_class: str = "", class_names: Mapping[int, str] | None = None, name: str = "Paint"
    ) -> Change:
        """Each connected piece of an id that was painted becomes an object. All others keep their exact outlines.

        A new id's class is from `class_names`, or else `new_class`.
        """
        is_changed, names = painted != self.labels, {**(class_names or {}), **self.class_names()}
        redrawn = [each for each in np.union1d(painted[is_changed], self.labels[is_changed]).tolist() if each]
        old = self.objects.rows(np.isin(np.arange(len(self.objects)) + 1, redrawn))
        new = [(piece, number) for number in redrawn for piece in self._outlines(number, painted, is_changed)]
        polygons = np.array([piece for piece, _ in new], object)
        return self.corrections.replace(old, polygons, [names.get(number, new_class) for _, number in new], name=name)

    def _outlines(self, number: int, painted: Labels, is_changed: Mask) -> list[shapely.Geometry]:
        """The object is rasterised alone, so that its parts outside the box or under a neighbour are kept."""
        old, is_painted = self.objects.polygons(slice(number - 1, number)), painted == number
        corners = (shapely.bounds(old).reshape(-1, 2) - self.box[:2]) / self.step
        for rows, columns in ndimage.find_objects(is_painted.view(np.uint8)):
            corners = np.vstack([corners, (columns.start, rows.start), (columns.stop, rows.stop)])
        first, stop = np.floor(corners.min(axis=0)).astype(int), np.ceil(corners.max(axis=0)).astype(int)
        if np.prod(stop - first) > MAX_CHECKOUT_PIXELS:
            raise PlutoError("That object is too large to paint. Split it, or draw it again.")
        box = Box(*(np.array([first, stop]) * self.step + self.box[:2]).ravel().tolist())
        mask = rasterise(old, np.ones(len(old), np.uint8), box, tuple(stop - first)[::-1]) > 0

        start, end = first.clip(0), np.minimum(stop, painted.shape[::-1])
        on_map, on_own = (tuple(map(slice, (start - at)[::-1], (end - at)[::-1])) for at in (0, first))
        mask[on_own] = np.where(is_changed[on_map], is_painted[on_map], mask[on_own])
        is_in_sight = np.ones_like(mask)
        is_in_sight[on_own] = is_painted[on_map]
        pieces, numbers = pieces_of(mask)
        kept = [pieces == each for each in numbers if is_in_sight[pieces == each].any()]
        # Whoever paints a ring around a new object means all of it.
        return [_traced(piece, box, keep_holes=bool(len(old))) for piece in kept]


def _traced(piece: Mask, box: Box, keep_holes: bool) -> shapely.Geometry:
    filled = ndimage.binary_fill_holes(piece)
    (outline,) = trace(filled.astype(np.int32), box, box)
    holes, numbers = pieces_of(filled & ~piece)
    if keep_holes and numbers:
        return outline.difference(shapely.union_all(trace(holes * np.isin(holes, numbers), box, box)))
    return outline


def pieces_of(mask: Mask, least: int = MIN_PIECE_PIXELS) -> tuple[Labels, list[int]]:
    """A map of the connected pieces, and the numbers of those with at least `least` pixels, largest first."""
    pieces = ndimage.label(mask)[0] if mask.size else mask.astype(int)
    sizes = np.bincount(pieces[mask], minlength=1)
    return pieces, [number for number in np.argsort(-sizes, kind="stable").tolist() if sizes[number] >= least]


def check_out(shown: CorrectedStore, box: Box, step: float = 1) -> Checkout:
    """`step` is the side of the map's pixels, in level-0 pixels. The box is rounded outwards to them."""
    slide = shown.corrections.slide
    left, top = (math.floor(max(0, edge) / step) for edge in box[:2])
    right = min(math.ceil(box.right / step), math.floor(slide.width / step))
    bottom = min(math.ceil(box.bottom / step), math.floor(slide.height / step))
    if right <= left or bottom <= top:
        raise PlutoError("That is outside the slide. Draw on the slide.")
    if (right - left) * (bottom - top) > MAX_CHECKOUT_PIXELS:
        raise PlutoError("That area is too large to paint. Zoom in, or draw a smaller one.")
    box = Box(left, top, right, bottom).scaled(step, step)
    objects = shown.touching(shapely.box(*box))
    ids = np.arange(1, len(objects) + 1, dtype=np.int32)
    labels = rasterise(objects.polygons(), ids, box, (bottom - top, right - left))
    return Checkout(shown.corrections, box, objects, labels)
