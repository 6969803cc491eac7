"""Telling from a slide's cells where its DAB is. Each stained cell has a vote."""

from typing import NamedTuple

import numpy as np

from napari_pluto.storage.nuclei.measurements import COMPLETENESS
from napari_pluto.storage.nuclei.staining import PARTS, Staining, usual_staining
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.nuclei.table import NucleusTable

_MOST_VOTERS = 50_000
_STAINED, _DARKER = 0.15, 0.08
"""Optical densities: of a part that is stained, and by which it exceeds another."""
_PLENTY, _FEWEST_VOTES, _RARE, _FEWEST_OF_RARE = 0.05, 3, 0.003, 8
_MAJORITY = 0.62


class Votes(NamedTuple):
    """How many cells have their DAB in each part."""

    nuclear: int = 0
    cytoplasmic: int = 0
    membranous: int = 0
    diffuse: int = 0
    """Those with as much in the nucleus as around it."""
    unstained: int = 0

    @property
    def stained(self) -> int:
        return sum(self) - self.unstained

    @property
    def are_telling(self) -> bool:
        """False if there are so few that they may be of pigment or of badly outlined nuclei."""
        if self.stained >= max(_FEWEST_VOTES, _PLENTY * sum(self)):
            return True
        return self.stained >= max(_FEWEST_OF_RARE, _RARE * sum(self)) and self.nuclear < self.stained / 4

    @property
    def winner(self) -> Staining | None:
        """None if it is unclear, or there is next to no DAB."""
        if not self.are_telling:
            return None
        outside = self.cytoplasmic + self.membranous
        if self.nuclear >= max(_MAJORITY * (self.nuclear + outside), self.diffuse):
            return "nuclear"
        if outside < _MAJORITY * self.stained or max(self.cytoplasmic, self.membranous) < _MAJORITY * outside:
            return None
        return "cytoplasmic" if self.cytoplasmic > self.membranous else "membranous"

    def staining(self, marker: str) -> Staining | None:
        """What the cells do not tell, the marker may. Failing that, a slide with next to no DAB is nuclear."""
        usual = usual_staining(marker) if sum(self) else None  # With no whole cells, only nuclei can be graded.
        return self.winner or usual or (None if self.are_telling else "nuclear")


def count_votes(table: NucleusTable, stains: Stains) -> Votes:
    """Of all the slide's measured cells, in a region or not."""
    rows = np.flatnonzero(table.has_cell)
    rows = rows[:: len(rows) // _MOST_VOTERS + 1]
    nucleus, cytoplasm, membrane = (table.values(part.column, stains)[rows] for part in PARTS.values())
    # Granules in a stained cytoplasm pass for short pieces of membrane.
    is_long = table.stored[COMPLETENESS][rows] >= np.where(cytoplasm < _STAINED, 0.2, 0.4)
    is_membranous = is_long & (membrane >= np.maximum(_STAINED, 1.5 * cytoplasm))
    # The edge of a dark nucleus passes for a membrane too, if it was outlined too tightly or lies beside another.
    is_nuclear = (nucleus >= _STAINED) & (nucleus > cytoplasm + _DARKER) & (nucleus > 0.5 * membrane * is_membranous)
    is_cytoplasmic = (cytoplasm >= _STAINED) & (cytoplasm > nucleus + _DARKER)
    is_diffuse = np.minimum(nucleus, cytoplasm) >= _STAINED + _DARKER
    kinds = np.select([is_nuclear, is_membranous, is_cytoplasmic, is_diffuse], [0, 2, 1, 3], 4)
    return Votes(*np.bincount(kinds, minlength=len(Votes._fields)).tolist())
