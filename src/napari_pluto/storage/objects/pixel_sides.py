"""Marching squares for all the objects of an instance map at once, with no loop over them.

An outline joins the middles of the pixel sides at which an id meets another. Pixels that touch at a corner are joined.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph, csr_array

from napari_pluto.arrays import Floats, Labels, Mask

_OUTWARDS = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])
"""The x and y of the top, right, bottom and left side's normal."""


@dataclass(frozen=True)
class Sides:
    owners: Labels
    """(N,): numbers from 0, in the order of the ids."""
    middles: Floats  # (N, 2): x and y
    normals: Labels  # (N, 2)
    following: Labels
    """(N,): the next side, clockwise round the object."""
    ids: Labels
    """(objects,): the id of each number."""

    def centres(self) -> Floats:
        """(objects, 2): the centroids of their pixels, by Green's theorem."""
        flux = self.middles * self.normals
        moments = [np.bincount(self.owners, axis) for axis in (flux * self.middles / 2).T]
        return np.column_stack(moments) / np.bincount(self.owners, flux[:, 0])[:, None]

    def outer_rings(self, wanted: Mask) -> tuple[Floats, Labels]:
        """The corners of each wanted object's largest ring, closed, and the number of the ring that each is on."""
        if not wanted.any():
            return np.empty((0, 2)), np.empty(0, int)
        rings = ring_numbers(self.following)
        areas = np.bincount(rings, self.middles[:, 0] * self.normals[:, 0])
        firsts = np.full(len(areas), len(rings))
        np.minimum.at(firsts, rings, np.arange(len(rings)))
        firsts = firsts[np.lexsort((firsts, -areas, self.owners[firsts]))]
        firsts = firsts[np.unique(self.owners[firsts], return_index=True)[1]][wanted]

        path = in_ring_order(self.following, firsts)
        is_first = np.r_[True, rings[path[1:]] != rings[path[:-1]]]
        numbers, points = np.cumsum(is_first) - 1, self.middles[path]
        ahead = self.middles[self.following[path]] - points
        is_corner = is_first | (ahead != np.roll(ahead, 1, axis=0)).any(axis=1)
        points, numbers = points[is_corner], numbers[is_corner]
        ends = np.cumsum(np.bincount(numbers))
        return np.insert(points, ends, self.middles[firsts], axis=0), np.insert(numbers, ends, np.arange(len(ends)))


def find_sides(labels: Labels) -> Sides:
    stride = labels.shape[1] + 2
    flat = np.pad(labels, 1).ravel()
    above, beside = np.flatnonzero(flat[:-stride] != flat[stride:]), np.flatnonzero(flat[:-1] != flat[1:])
    groups = [pixels[flat[pixels] != 0] for pixels in (above + stride, beside, above, beside + 1)]
    pixels, facing = np.concatenate(groups), np.repeat(np.arange(4), [len(group) for group in groups])
    ids, steps = flat[pixels], _OUTWARDS @ [1, stride]

    ahead = pixels + steps[(facing + 1) % 4]
    diagonal = ahead + steps[facing]
    turns_out, goes_on = flat[diagonal] == ids, flat[ahead] == ids
    next_pixels = np.where(turns_out, diagonal, np.where(goes_on, ahead, pixels))
    next_facing = (facing + np.where(turns_out, -1, ~goes_on)) % 4
    following = np.searchsorted(facing * len(flat) + pixels, next_facing * len(flat) + next_pixels)

    normals = _OUTWARDS[facing]
    middles = np.column_stack(np.divmod(pixels, stride)[::-1]) - 0.5 + normals / 2
    is_used = np.bincount(ids) > 0
    return Sides((np.cumsum(is_used) - 1)[ids], middles, normals, following, np.flatnonzero(is_used))


def ring_numbers(following: Labels) -> Labels:
    """For each side, that of the ring which it is on."""
    return csgraph.connected_components(_graph(following), connection="strong")[1]


def in_ring_order(following: Labels, firsts: Labels) -> Labels:
    """The sides of the rings that start at `firsts`. With each ring's end linked to the next start, it is one walk."""
    jump = np.arange(len(following))
    jump[firsts] = np.roll(firsts, -1)
    return csgraph.breadth_first_order(_graph(jump[following]), firsts[0], return_predecessors=False)


def _graph(following: Labels) -> csr_array:
    count = len(following)
    return csr_array((np.ones(count), following.astype(np.int32), np.arange(count + 1, dtype=np.int32)), (count, count))
