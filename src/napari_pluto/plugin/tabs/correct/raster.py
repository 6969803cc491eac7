"""Adding, splitting and merging objects in a map of labels. Places are x and y in the map's pixels."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from scipy import ndimage

from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.storage.corrections.checkout import pieces_of
from napari_pluto.storage.objects.outlines import rasterise

Indices = tuple[Labels, Labels]
"""Rows and columns."""
Window = tuple[slice, slice]
_REPLACED_SHARE = 0.6


def enclosed(labels: Labels, loop: shapely.Geometry) -> tuple[Indices, list[int]]:
    """A new object's pixels, and the labels that it replaces: those mostly in the loop. Others are kept whole."""
    inside, window = _covered(labels, loop)
    near = labels[window]
    under, sizes = np.unique(near[inside & (near > 0)], return_counts=True)
    replaced = under[sizes >= _REPLACED_SHARE * np.bincount(labels.ravel())[under]].tolist()
    pieces, numbers = pieces_of(inside & np.isin(near, [0, *replaced]))
    if not numbers:
        raise PlutoError("That outline encloses no free pixels. Drag all the way around the object.")
    return _pixels(pieces == numbers[0], window), replaced


def crossed(labels: Labels, trail: Floats) -> list[int]:
    """The labels under a trail, in the order that it meets them."""
    x, y = np.floor(shapely.get_coordinates(shapely.LineString([trail[0], *trail]).segmentize(0.5))).astype(int).T
    is_on_map = (x >= 0) & (x < labels.shape[1]) & (y >= 0) & (y < labels.shape[0])
    return [label for label in dict.fromkeys(labels[y[is_on_map], x[is_on_map]].tolist()) if label]


def split(labels: Labels, trail: Floats) -> Iterator[tuple[int, Indices]]:
    """Yield each piece that a cut separates, with its object's label. The largest piece keeps the label."""
    is_cut = np.zeros(labels.shape, bool)
    cut, window = _covered(labels, shapely.LineString([trail[0], *trail]).buffer(0.75))
    is_cut[window] = cut
    for label in crossed(labels, trail):
        window = _around(labels == label, 0)
        whole = labels[window] == label
        pieces, numbers = pieces_of(whole & ~is_cut[window])
        if len(numbers) > len(pieces_of(whole)[1]):
            # The pixels under the cut go to the nearest piece, so that no area is lost.
            nearest = ndimage.distance_transform_edt(~np.isin(pieces, numbers), None, False, True)
            yield from ((label, _pixels(whole & (pieces[*nearest] == number), window)) for number in numbers[1:])


def merged(labels: Labels, parts: Sequence[int]) -> Indices:
    """The pixels of these objects, with as little of the background between them as joins them."""
    together = np.isin(labels, parts)
    widest = max(2.0, math.sqrt(together.sum() / math.pi))
    window = _around(together, math.ceil(widest) + 1)
    near, together = labels[window], together[window]
    distances = np.sort([ndimage.distance_transform_edt(near != part).astype(np.float32) for part in parts], axis=0)
    for share in (4, 2, 1):
        radius = max(2.0, widest / share)
        closed = ndimage.distance_transform_edt(distances[0] <= radius) > radius
        joined = together | (closed & (distances[1] <= radius) & (near == 0))
        pieces, numbers = pieces_of(joined, least=1)
        for number in numbers:
            if np.isin(parts, near[pieces == number]).all():
                return _pixels(together | (ndimage.binary_fill_holes(pieces == number) & (near == 0)), window)
    raise PlutoError("Those are too far apart to merge. Brush one up to the other first.")


def _covered(labels: Labels, shape: shapely.Geometry) -> tuple[Mask, Window]:
    if shape.is_empty:
        return np.zeros((0, 0), bool), (slice(0, 0), slice(0, 0))
    corners = np.floor(shape.bounds).reshape(2, 2).astype(int) + np.array([[0], [1]])
    left, top, right, bottom = corners.clip(0, labels.shape[::-1]).ravel().tolist()
    window, parts = (slice(top, bottom), slice(left, right)), shapely.get_parts(shape)
    if not labels[window].size:
        return np.zeros(labels[window].shape, bool), window
    ones = np.ones(len(parts), np.uint8)
    return rasterise(parts, ones, Box(left, top, right, bottom), labels[window].shape) > 0, window


def _around(mask: Mask, margin: int) -> Window:
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return (
        slice(max(0, rows[0] - margin), rows[-1] + 1 + margin),
        slice(max(0, columns[0] - margin), columns[-1] + 1 + margin),
    )


def _pixels(mask: Mask, window: Window) -> Indices:
    rows, columns = np.nonzero(mask)
    return rows + window[0].start, columns + window[1].start
