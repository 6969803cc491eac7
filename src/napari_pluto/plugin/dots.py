"""Objects that are too small on the screen for their outlines to matter."""

import numpy as np

from napari_pluto.arrays import Floats, Labels

_LONGEST_RADIUS = 16


def draw_dots(centres: Floats, areas: Floats, values: Labels, side: int) -> Labels:
    """A square map with a disc of each area, and at least one pixel, around each x and y. All are in its pixels."""
    labels = np.zeros((side, side), values.dtype)
    radii = np.minimum(np.sqrt(areas / np.pi), _LONGEST_RADIUS).astype(np.float32)
    pixels = np.floor(centres).astype(np.int32)
    off_centre = (centres - pixels - 0.5).astype(np.float32)
    reaches = np.rint(radii).astype(int)
    for reach in np.unique(reaches):
        chosen = np.flatnonzero(reaches == reach)
        steps = np.arange(-reach, reach + 1, dtype=np.float32)
        across, down = ((steps[:, None] - off_centre[chosen, axis]) ** 2 for axis in (0, 1))
        is_inside = down[:, None] + across <= radii[chosen] ** 2
        is_inside[reach, reach] = True
        rows, columns, which = np.nonzero(is_inside)
        which = chosen[which]
        rows, columns = rows + (pixels[which, 1] - reach), columns + (pixels[which, 0] - reach)
        shown = (rows >= 0) & (rows < side) & (columns >= 0) & (columns < side)
        labels[rows[shown], columns[shown]] = values[which[shown]]
    return labels
