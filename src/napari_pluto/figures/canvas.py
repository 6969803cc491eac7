"""A figure's pixels, and antialiased drawing on them in level-0 coordinates. Nothing that is drawn is kept.

The viewer loads this at its start, so matplotlib is imported only where it is used.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, Protocol

import numpy as np
from PIL import Image

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.colours import Colour
from napari_pluto.figures.legend import Legend
from napari_pluto.geometry import Box
from napari_pluto.progress import Progress

_BLOCK = 1024
_DOTS_AT_ONCE = 10_000
_DISC = np.sin(np.linspace(0, 2 * np.pi, 17)[:, None] + (0, np.pi / 2)) / 2
_LEAST_DISC = 1.5
"""In pixels. A smaller dot is one pixel."""
_LETTERS_ACROSS, _LETTERS_DOWN, _LEAST_EM = 40, 8, 11
"""Letters are 6 points high when the figure is printed in a column of 85 mm."""


class Drawing(Protocol):
    def draw(self, canvas: "Canvas") -> Legend:
        """Gives what a reader needs to understand what was drawn."""


class Canvas:
    def __init__(self, box: Box, width: int, height: int, mpp: float | None, progress: Progress) -> None:
        from matplotlib.backends.backend_agg import RendererAgg
        from matplotlib.figure import Figure

        self.box, self.width, self.height, self.progress = box, width, height, progress
        self.step = box.width / width
        """Level-0 pixels to one of the figure's."""
        self.um_per_pixel = self.step * mpp if mpp else None
        self.em = max(_LEAST_EM, round(min(width / _LETTERS_ACROSS, height / _LETTERS_DOWN)))
        """The size of letters. Lines' widths go by it too, so a figure looks the same at any size."""
        self.labels: list[tuple[float, float, str, Colour]] = []
        """Words to go on top of all drawings, with their places in the figure's pixels."""
        # At 72 dpi, matplotlib's points are pixels.
        self._figure, self._renderer = Figure(dpi=72), RendererAgg(width, height, 72)
        self.pixels: Pixels = np.asarray(self._renderer.buffer_rgba())
        self.pixels[:] = 255

    def placed(self, points: Floats) -> Floats:
        """From (N, 2) level-0 points to the figure's pixels."""
        return (points - self.box[:2]) * (self.width / self.box.width, self.height / self.box.height)

    def blocks(self, title: str) -> Iterator[tuple[Box, Pixels]]:
        """Each block's level-0 box, and its RGB pixels to write to."""
        corners = list(product(range(0, self.height, _BLOCK), range(0, self.width, _BLOCK)))
        for done, (top, left) in enumerate(corners):
            self.progress.stage(title, done, len(corners))
            block = self.pixels[top : top + _BLOCK, left : left + _BLOCK, :3]
            own = Box(left, top, left + block.shape[1], top + block.shape[0])
            own = own.scaled(self.step, self.box.height / self.height)
            yield Box(*np.add(own, self.box[:2] * 2).tolist()), block

    def shade(self, colours_at: Callable[[Floats, Floats], Pixels], opacity: float) -> None:
        """`colours_at(x, y)` gives the (rows, columns, 4) colours on a grid of level-0 points."""
        for box, block in self.blocks("Drawing the map"):
            x = box.left + (np.arange(block.shape[1]) + 0.5) * box.width / block.shape[1]
            y = box.top + (np.arange(block.shape[0]) + 0.5) * box.height / block.shape[0]
            colours, under = colours_at(x, y), Image.fromarray(block)
            mask = Image.fromarray(np.rint(colours[..., 3] * np.float32(opacity)).astype(np.uint8))
            under.paste(Image.fromarray(colours[..., :3]), mask=mask)
            block[:] = np.asarray(under)

    def lines(self, lines: list[Floats], colours: Pixels, width: float, is_dashed: bool = False) -> None:
        """Each line is (N, 2). `colours` is (lines, 4), or (1, 4) for all."""
        style = {"linewidths": width, "linestyles": "--" if is_dashed else "-", "joinstyle": "round"}
        self._draw([*map(self._upwards, lines)], facecolors="none", edgecolors=colours / 255, capstyle="round", **style)

    def dots(self, places: Floats, diameters: Floats, colours: Pixels) -> None:
        """`places` is (N, 2), `diameters` are in the figure's pixels, and `colours` is (N, 4)."""
        columns, rows = np.floor(self.placed(places)).astype(np.intp).T
        is_point = diameters < _LEAST_DISC
        points = is_point & (columns >= 0) & (columns < self.width) & (rows >= 0) & (rows < self.height)
        under, share = self.pixels[rows[points], columns[points], :3], colours[points, 3:] / 255
        self.pixels[rows[points], columns[points], :3] = np.rint(share * colours[points, :3] + (1 - share) * under)
        discs = np.flatnonzero(~is_point)
        for start in range(0, len(discs), _DOTS_AT_ONCE):
            self.progress.check()
            some = discs[start : start + _DOTS_AT_ONCE]
            where = {"offsets": self._upwards(places[some]), "sizes": diameters[some] ** 2}
            self._draw([_DISC], facecolors=colours[some] / 255, linewidths=0, **where)

    def _upwards(self, points: Floats) -> Floats:
        return self.placed(points) * (1, -1) + (0, self.height)

    def _draw(self, outlines: list[Floats], **style: Any) -> None:
        from matplotlib.collections import PathCollection
        from matplotlib.path import Path
        from matplotlib.transforms import IdentityTransform

        pixels = IdentityTransform()
        shapes = PathCollection([*map(Path, outlines)], transform=pixels, offset_transform=pixels, snap=False, **style)
        shapes.set_figure(self._figure)
        shapes.draw(self._renderer)
