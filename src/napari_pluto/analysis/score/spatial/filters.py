"""Leaving out nuclei by their size and shape, or by their distance."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from napari_pluto.analysis.score.counts import Scorer
from napari_pluto.analysis.score.spatial.places import Distances
from napari_pluto.storage.nuclei.measurements import MEASURES
from napari_pluto.storage.nuclei.score_settings import EPITHELIUM, REGIONS

if TYPE_CHECKING:
    from napari_pluto.analysis.score.scoring import Scoring

_NEXT_TO_UM = 8
"""A sample this near to an area may stand for a square that is inside it."""


def filtered(scoring: "Scoring") -> Scorer:
    """The same object for as long as the filters stay, so that what was worked out from it can be kept."""
    scorer, settings, within = scoring.scorer, scoring.settings, scoring.settings.within_um
    distances = None if within is None else scoring.distances()
    if (key := (settings.filters, within, distances) if settings.filters or distances else None) == scorer.filtered_by:
        return scorer
    is_kept, sizes = np.ones(len(scorer.table), bool), [area.area_mm2 for area in scorer.areas]
    for name, (least, most) in settings.filters.items():
        values = scoring.values(name)  # A nucleus that is not measured yet stays.
        is_kept &= ~((values < (least or 0)) | (values > (np.inf if most is None else most)))
    if distances and within is not None:
        is_kept &= distances.um <= within
        profiles = (distances.profiles[area.samples] for area in scorer.areas)
        sizes = [float(each.mm2[each.microns <= within].sum()) for each in profiles]
    return scorer.keeping(is_kept, sizes, key)


def filter_words(scoring: "Scoring") -> str:
    """Such as "area from 10 µm²; within 50 µm of epithelium"."""
    words = []
    for name, limits in scoring.settings.filters.items():
        ends = (f"{word} {limit:g}" for word, limit in zip(("from", "to"), limits, strict=True) if limit is not None)
        words.append(" ".join([MEASURES[name].title.lower(), *ends, MEASURES[name].unit]).strip())
    if scoring.settings.within_um is not None:
        words.append(f"within {scoring.settings.within_um} µm of {scoring.distances().target.words}")
    return "; ".join(words)


def _is_all_inside(distances: Distances) -> bool:
    return all((each.microns < _NEXT_TO_UM).all() for each in distances.profiles.values())


def filter_notes(scoring: "Scoring") -> Iterator[str]:
    settings, places, scorer = scoring.settings, scoring.places, scoring.scorer
    is_asked = settings.within_um is not None or settings.band_um or settings.distance_to != EPITHELIUM
    if is_asked and not places.has(settings.distance_to, scoring.table):
        known = ", ".join(map(str, places.targets(scoring.table)[:20])) or "nothing"
        unmapped = "" if places.tissue_map else "The tissue is not mapped. "
        yield f"{unmapped}Distances to '{settings.distance_to}' cannot be measured. This slide has: {known}."
    elif settings.band_um and (found := scoring.distances()).target.kind == REGIONS and _is_all_inside(found):
        yield f"Nothing outside the {found.target.words} is scored. For outer bands, add a region around them."
    if scorer.filtered_by:
        kept, count = len(scorer.rows()), len(scorer.unfiltered.rows())
        yield f"Filters keep {kept:,} of {count:,} nuclei: {filter_words(scoring)}."
