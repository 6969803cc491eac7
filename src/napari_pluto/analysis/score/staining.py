"""What a scoring says of where its DAB is, and of its membranes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_pluto.analysis.cells.detect import Votes
from napari_pluto.analysis.score.counts import RegionScore
from napari_pluto.storage.nuclei.measurements import COMPLETENESS
from napari_pluto.storage.nuclei.staining import COMPLETE, PARTS, usual_staining
from napari_pluto.wording import interface, option

if TYPE_CHECKING:
    from napari_pluto.analysis.score.scoring import Scoring


class MembraneShares(NamedTuple):
    """Percentages of the measured cells that are 1+, 2+ and 3+. With the negative ones they add up to 100."""

    incomplete: tuple[float, ...]
    complete: tuple[float, ...]


def membrane_shares(scoring: "Scoring", score: RegionScore) -> MembraneShares | None:
    if scoring.staining != "membranous" or not score.measured:
        return None
    rows = scoring.scorer.rows(scoring.area_numbers[score.region], score.type)
    grades = scoring.grades[rows[scoring.values(COMPLETENESS)[rows] >= COMPLETE]]
    complete = np.bincount(grades, minlength=len(score.grades))[1:]
    shares = (100 * counts / score.measured for counts in (score.grades[1:] - complete, complete))
    return MembraneShares(*(tuple(each.tolist()) for each in shares))


def how_chosen(scoring: "Scoring") -> str:
    """The staining, and what it rests on."""
    votes, staining = scoring.votes, scoring.staining
    if scoring.settings.staining != "auto":
        return f"{staining}, as was chosen"
    if staining is None:
        return "unclear"
    if not sum(votes):
        return f"{staining}, since only nuclei are measured"
    if not votes.winner:
        reason = "as is usual for the marker" if usual_staining(scoring.settings.marker) else "since few cells have DAB"
        return f"{staining}, {reason}"
    return f"{staining}, as in {getattr(votes, staining) / votes.stained:.0%} of the slide's stained cells"


def _question(votes: Votes) -> str:
    places = [*(f"have it in the {part.name}" for part in PARTS.values()), "are brown all through"]
    shares = [f"{count / votes.stained:.0%} {place}" for count, place in zip(votes, places, strict=False) if count]
    ways = {"viewer": "Choose it under Positivity", "python": "Give staining='nuclear', 'cytoplasmic' or 'membranous'"}
    how = ways.get(interface(), f"Give {option('staining', 'nuclear')}, cytoplasmic or membranous")
    return f"Where should DAB be scored? Of the stained cells, {', '.join(shares)}. None is graded yet. {how}."


def staining_notes(scoring: "Scoring") -> Iterator[str]:
    """The viewer shows the staining in a list, and needs no note of it."""
    table, votes, is_auto = scoring.table, scoring.votes, scoring.settings.staining == "auto"
    if scoring.has_dab and scoring.staining is None:
        yield _question(votes)
    elif is_auto and scoring.staining and scoring.staining != "nuclear" and interface() != "viewer":
        part, by_marker = PARTS[scoring.staining].name, "The cells do not tell where the DAB is, so it is scored in the"
        found = f"The DAB was found in the {part}, and is scored there."
        yield found if votes.winner else f"{by_marker} {part}, as is usual for the marker."
    if table.cell_expansion_um and (scoring.shows_cells or is_auto):
        lacking = np.count_nonzero((table.is_measured & ~table.has_cell)[scoring.scorer.rows()])
        if lacking and (scoring.shows_cells or not sum(votes)):
            yield f"Cells whose cytoplasm and membrane are not measured until the slide is scored again: {lacking:,}."
