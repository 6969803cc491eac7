"""Objects that are too small on the screen for their outlines to matter."""

import numpy as np

from napari_pluto.arrays import Floats, Labels

LONGEST_RADIUS = 8


def draw_dots(labels: Labels, x: Floats, y: Floats, areas: Floats, values: Labels) -> None:
    """Draw a disc of each area, or one pixel at the least. Places and areas are in the pixels of `labels`."""
    radii = np.minimum(np.sqrt(areas / np.pi), LONGEST_RADIUS)
    columns, rows = np.floor(x).astype(np.int32), np.floor(y).astype(np.int32)
    _set(labels, rows, columns, values)
    reaches = np.where(radii < 1, 0, np.rint(radii)).astype(np.uint8)
    for reach in range(1, int(reaches.max(initial=0)) + 1):
        chosen = np.flatnonzero(reaches == reach)
        steps = np.arange(-reach, reach + 1, dtype=np.float32)[:, None]
        across, down = ((steps + 0.5 - place[chosen] % 1) ** 2 for place in (x, y))
        below, beside, which = np.nonzero(down[:, None] + across <= radii[chosen] ** 2)
        which = chosen[which]
        _set(labels, rows[which] + (below - reach), columns[which] + (beside - reach), values[which])


def draw_points(labels: Labels, x: Floats, y: Floats, values: Labels) -> None:
    _set(labels, np.floor(y).astype(np.int32), np.floor(x).astype(np.int32), values)


def _set(labels: Labels, rows: Labels, columns: Labels, values: Labels) -> None:
    height, width = labels.shape
    is_on_map = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    labels.put((rows * width + columns)[is_on_map], values[is_on_map])
