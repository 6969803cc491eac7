"""Marching squares for all the objects of an instance map at once, with no loop over them.

An outline joins the middles of the pixel sides at which an id meets another. Pixels that touch at a corner are joined.
Only the upright sides are looked for, which are the two ends of each run of an id along a row. The level ones follow.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph, csr_array

from napari_pluto.arrays import Floats, Labels, Mask


@dataclass(frozen=True)
class Runs:
    """In the order of their objects, then from the top, then from the left."""

    owners: Labels
    """Numbers from 0, in the order of the ids."""
    rows: Labels
    lefts: Labels
    rights: Labels
    """Each is one past its run's last pixel."""
    ids: Labels
    """(objects,): the id of each number."""

    def centres(self) -> Floats:
        """(objects, 2): the centroids of their pixels."""
        lengths = self.rights - self.lefts
        moments = [np.bincount(self.owners, lengths * axis) for axis in (self.lefts + lengths / 2, self.rows + 0.5)]
        return np.column_stack(moments) / np.bincount(self.owners, lengths)[:, None]

    def outer_rings(self, wanted: Mask) -> tuple[Floats, Labels]:
        """The corners of each wanted object's largest ring, closed, and where each ring begins and the last ends."""
        if not wanted.any():
            return np.empty((0, 2)), np.zeros(1, int)
        is_kept = wanted[self.owners]
        owners, rows, lefts, rights = (each[is_kept] for each in (self.owners, self.rows, self.lefts, self.rights))
        following = _following(owners * (rows.max() + 2) + rows, lefts, rights)
        rings = ring_numbers(following)
        areas = np.bincount(rings, np.concatenate([-lefts, rights]))
        firsts = np.full(len(areas), len(rings))
        np.minimum.at(firsts, rings[: len(rows)], np.arange(len(rows)))
        firsts = firsts[np.lexsort((firsts, -areas, owners[firsts]))]
        firsts = firsts[np.unique(owners[firsts], return_index=True)[1]]

        path = in_ring_order(following, firsts).astype(np.intp)
        starts = np.flatnonzero(np.diff(rings[path], prepend=-1))
        x, y = np.concatenate([lefts, rights], dtype=np.float32), np.tile(rows.astype(np.float32) + 0.5, 2)
        return _corners(x[path], y[path], path >= len(rows), starts)


def find_runs(labels: Labels) -> Runs:
    flat, width = labels.ravel(), labels.shape[1]
    is_new = np.empty(len(flat) + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_new[1:-1])
    is_new[::width] = True
    edges = np.flatnonzero(is_new)
    ids = flat[edges[:-1]]
    runs = np.flatnonzero(ids)
    # numpy sorts 16 bits by radix, several times faster.
    runs = runs[ids[runs].astype(np.min_scalar_type(ids.max())).argsort(kind="stable")]
    ids, rows = ids[runs], edges[runs] // width
    is_first = np.diff(ids, prepend=0) != 0
    return Runs(
        np.cumsum(is_first) - 1, rows, edges[runs] - rows * width, edges[runs + 1] - rows * width, ids[is_first]
    )


def _following(lines: Labels, lefts: Labels, rights: Labels) -> Labels:
    """For each run's left side, and then each one's right side, the next side clockwise round the object.

    `lines` are rows, numbered so that no two objects have neighbouring ones.
    """
    count, stride = len(lines), rights.max() + 1
    runs, starts, stops = np.arange(count), lines * stride + lefts, lines * stride + rights
    # A left side leads up to the first run that touches its own, unless that one bridges over to the run before.
    above = np.searchsorted(stops, starts - stride)
    is_bridged = np.roll(stops, 1) - stride >= starts[above]
    is_bridged[0] = False
    up = np.where(starts[above] > stops - stride, runs + count, np.where(is_bridged, runs - 1 + count, above))
    # A right side leads down in the same way.
    below = np.searchsorted(starts, stops + stride, "right") - 1
    is_bridged = np.roll(starts, -1) + stride <= stops[below]
    is_bridged[-1] = False
    down = np.where(stops[below] < starts + stride, runs, np.where(is_bridged, runs + 1, below + count))
    return np.concatenate([up, down])


def _corners(x: Floats, y: Floats, goes_down: Mask, starts: Labels) -> tuple[Floats, Labels]:
    """From the middles of the upright sides, ring after ring. Each ring starts with the left side of its top run."""
    lasts = np.r_[starts[1:], len(x)] - 1

    def ahead(values: np.ndarray) -> np.ndarray:
        shifted = np.roll(values, -1)
        shifted[lasts] = values[starts]
        return shifted

    # After each side come the first and the last of the level sides that lead to the next, and then the next itself.
    next_x = ahead(x)
    gap, lean, level = np.abs(next_x - x), np.sign(next_x - x) / 2, y + goes_down - 0.5
    is_corner = np.stack([(gap > 1) | (goes_down != ahead(goes_down)), gap > 1, lean != ahead(lean)], axis=1)
    corners = np.flatnonzero(is_corner)
    begins = np.searchsorted(corners, 3 * starts)
    corners = np.insert(corners, np.r_[begins[1:], len(corners)], 3 * starts)
    axes = ([x + lean, next_x - lean, next_x], [level, level, ahead(y)])
    points = np.stack([np.stack(axis, axis=1).take(corners) for axis in axes], axis=1, dtype=float)
    return points, np.r_[begins + np.arange(len(begins)), len(points)]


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
