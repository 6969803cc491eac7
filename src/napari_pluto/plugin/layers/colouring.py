"""A colour for each nucleus. The overlay's drawings then hold row numbers, so new colours are one lookup away."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_pluto.arrays import Labels, Mask, Pixels
from napari_pluto.figures.legend import Legend
from napari_pluto.geometry import Box
from napari_pluto.plugin.layers import palette
from napari_pluto.storage.nuclei.table import NucleusTable

Codes = tuple[Labels, Pixels, Legend]
"""Each nucleus's index into the colours, or -1; those colours; and a figure's legend."""
_SPARE_NUMBERS = 251
"""Nuclei that are not in the table share this many numbers, which is enough to tell neighbours apart."""


@dataclass(frozen=True, eq=False)
class Colouring:
    table: NucleusTable
    codes: Labels
    """(N,): each row's place in `colours`, or -1 for grey."""
    colours: Pixels
    """(K, 3)"""
    is_shown: Mask | None = None
    """(N,), or None if all are shown."""
    has_dots: bool = True
    """Whether nuclei show as dots from far out. If not, the far view is left to a heatmap."""
    legend: Legend = ()
    """For figures."""
    expansion_um: float | None = None
    """If given, the whole cells are outlined too."""

    def draws_like(self, other: "Colouring | None") -> bool:
        """Whether drawings that were made for the other can be kept."""
        if other is None or other.table.id is not self.table.id or other.has_dots != self.has_dots:
            return False
        if other.expansion_um != self.expansion_um:
            return False
        if self.is_shown is None or other.is_shown is None:
            return self.is_shown is other.is_shown
        return np.array_equal(self.is_shown, other.is_shown)

    def looks_like(self, other: "Colouring | None") -> bool:
        if other is None or not self.draws_like(other):
            return False
        return np.array_equal(self.colours, other.colours) and np.array_equal(self.codes, other.codes)

    def numbers_of(self, ids: Labels) -> Labels:
        """What to draw for these nuclei: 0 for those that are hidden."""
        rows = self.table.rows_of(ids)
        numbers = np.where(rows < 0, len(self.table) + ids % _SPARE_NUMBERS, rows) + 1
        if self.is_shown is not None and len(self.table):
            numbers[(rows >= 0) & ~self.is_shown[rows]] = 0
        return numbers.astype(np.uint32)

    def rows_in(self, box: Box) -> Labels:
        """The rows of the nuclei in a box that are not hidden."""
        x, y = self.table.x, self.table.y
        inside = (x >= box.left) & (x <= box.right) & (y >= box.top) & (y <= box.bottom)
        return np.flatnonzero(inside if self.is_shown is None else inside & self.is_shown)

    def labels_of(self, numbers: Labels) -> Labels:
        """From a drawing to the labels that the layer shows."""
        return palette.coded_labels(numbers, self._codes_by_number.take(numbers))

    @cached_property
    def _codes_by_number(self) -> Labels:
        codes = np.full(1 + len(self.table) + _SPARE_NUMBERS, palette.GREY, np.uint8)
        codes[1 : 1 + len(self.table)] = np.minimum(self.codes.astype(np.uint8), palette.GREY)  # -1 wraps to 255.
        return codes
