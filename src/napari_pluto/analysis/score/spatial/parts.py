"""The scores of an area's compartments and of its bands, which add up to the area's own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_pluto.analysis.score.counts import ALL, UNTYPED, RegionScore
from napari_pluto.analysis.score.spatial.mapping import STROMA, tumour_class
from napari_pluto.analysis.score.spatial.places import Profile, whole_microns
from napari_pluto.arrays import Floats, Labels
from napari_pluto.storage.nuclei.score_settings import REACH_UM

if TYPE_CHECKING:
    from napari_pluto.analysis.score.scoring import Scoring

ABOUT_COMPOSITION = (
    "Epithelium is tumour or normal: the map does not tell them apart, so draw the regions around the tumour. The "
    "ratio is its area over that of stroma, which includes lymphocyte-rich tissue, and no fat or debris. Cellularity "
    "is the share of the nuclei that are typed as tumour."
)
USUAL_BAND_UM, CURVE_STEP_UM = 50, 10
_SLIVER_SHARE, _SLIVER_MM2 = 0.02, 0.01
"""A curve skips a step whose area is under both this share of the largest and this size: a few cells make a spike."""


@dataclass(frozen=True, kw_only=True)
class CompartmentScore(RegionScore):
    compartment: str


@dataclass(frozen=True, kw_only=True)
class BandScore(RegionScore):
    """Of what lies beyond `from_um`, and up to `to_um`. The first and last bands are open, and have None there."""

    from_um: int | None
    to_um: int | None

    @property
    def words(self) -> str:
        if self.from_um is None:
            return f"up to {self.to_um}"
        return f"beyond {self.from_um}" if self.to_um is None else f"{self.from_um} to {self.to_um}"


@dataclass(frozen=True)
class Composition:
    """What a region is made of. With no map, the areas are None."""

    region: str
    epithelium_mm2: float | None
    stroma_mm2: float | None
    """With the lymphocyte-rich tissue."""
    tumour_cellularity: float | None
    """The percentage of the typed nuclei that are tumour cells."""
    counts: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By type, in the epithelium and in the stroma."""

    def per_mm2(self, type_name: str) -> list[float | None]:
        """In the epithelium and in the stroma."""
        sizes = self.epithelium_mm2, self.stroma_mm2
        return [self.counts[type_name][side] / mm2 if mm2 else None for side, mm2 in enumerate(sizes)]

    @property
    def tumour_stroma_ratio(self) -> float | None:
        return (self.epithelium_mm2 or 0) / self.stroma_mm2 if self.stroma_mm2 else None

    @property
    def stroma_percent(self) -> float | None:
        both = (self.epithelium_mm2 or 0) + (self.stroma_mm2 or 0)
        return 100 * (self.stroma_mm2 or 0) / both if both else None


def composition_of(scoring: "Scoring", number: int) -> Composition:
    scores, table = scoring.scores_by_area[number], scoring.table
    typed = [each for each in scores if each.type not in (ALL, UNTYPED)]
    is_unreliable = scoring.has_dab and table.are_types_from_h_and_e
    count = sum(each.count for each in typed) if table.tumour_types and not is_unreliable else 0
    cellularity = 100 * sum(each.count for each in typed if each.type in table.tumour_types) / count if count else None
    parts, tumour = compartments_of(scoring, number), tumour_class(scoring.places.compartments)
    if not parts or tumour not in scoring.places.compartments:
        return Composition(scores[0].region, None, None, cellularity)
    sizes, counts = [0.0, 0.0], {each.type: [0, 0] for each in scores}
    for each in (each for each in parts if each.compartment in (tumour, *STROMA)):
        side = each.compartment != tumour
        sizes[side] += each.area_mm2 if each.type == ALL else 0
        counts[each.type][side] += each.count
    return Composition(scores[0].region, sizes[0], sizes[1], cellularity, counts)


def compartments_of(scoring: "Scoring", number: int) -> list[CompartmentScore]:
    """The background comes last."""
    if not (names := scoring.places.compartments):
        return []
    labels, sizes = scoring.places.labels[scoring.scorer.rows(number)], _compartment_sizes(scoring, number)
    found = list(_split(scoring, number, labels, sizes))
    found.sort(key=lambda each: each[0] == 0)
    return [CompartmentScore(**fields, compartment=names[label]) for label, fields in found]


def bands_of(scoring: "Scoring", number: int) -> list[BandScore]:
    """From the inside outwards. Those that hold nothing are left out."""
    if not scoring.places.has(scoring.settings.distance_to, scoring.table):
        return []
    distances, width = scoring.distances(), scoring.settings.band_um or USUAL_BAND_UM
    edges = np.arange(-(REACH_UM // width), REACH_UM // width + 1) * width
    band_at = np.searchsorted(edges, np.arange(-REACH_UM, REACH_UM + 2))
    profile, microns = _profile(scoring, number), whole_microns(distances.um[scoring.scorer.rows(number)])
    bands = band_at[microns + REACH_UM]
    sizes = np.bincount(band_at[profile.microns + REACH_UM], profile.mm2, len(edges) + 1).astype(float)
    ends, counts = [None, *edges.tolist(), None], np.bincount(bands, minlength=len(sizes))
    found = (each for each in _split(scoring, number, bands, sizes) if sizes[each[0]] or counts[each[0]])
    return [BandScore(**fields, from_um=ends[band], to_um=ends[band + 1]) for band, fields in found]


def density_curves(scoring: "Scoring", number: int, type_names: Sequence[str]) -> tuple[Floats, Floats]:
    """Edges in microns, and each type's density between them, or NaN. They go on past any filter by distance."""
    scoring = replace(scoring, settings=scoring.settings.model_copy(update={"within_um": None}))
    profile, um = _profile(scoring, number), scoring.distances().um
    edges = np.arange(-REACH_UM, REACH_UM + 1, CURVE_STEP_UM)
    mm2 = np.histogram(profile.microns - 0.5, edges, weights=profile.mm2)[0].astype(float)
    mm2[mm2 <= min(_SLIVER_SHARE * mm2.max(), _SLIVER_MM2)] = np.nan
    counts = [np.histogram(whole_microns(um[scoring.scorer.rows(number, name)]) - 0.5, edges)[0] for name in type_names]
    first, last = known[[0, -1]] if len(known := np.flatnonzero(~np.isnan(mm2))) else (0, -1)
    return edges[first : last + 2].astype(float), (np.array(counts) / mm2)[:, first : last + 1]


def _profile(scoring: "Scoring", number: int) -> Profile:
    profile, within = scoring.distances().profiles[scoring.areas[number].samples], scoring.settings.within_um
    near = slice(None) if within is None else profile.microns <= within
    return Profile(profile.labels[near], profile.microns[near], profile.mm2[near])


def _compartment_sizes(scoring: "Scoring", number: int) -> Floats:
    if (samples := scoring.areas[number].samples) is None:
        return np.zeros(0)
    sized = samples if scoring.settings.within_um is None else _profile(scoring, number)
    return np.bincount(sized.labels, sized.mm2, len(scoring.places.compartments)).astype(float)


def _split(scoring: "Scoring", number: int, parts: Labels, sizes: Floats) -> Iterator[tuple[int, dict[str, Any]]]:
    """Split each of the area's scores, giving a part's number and its score's fields. `parts` is one a nucleus."""
    if not (wholes := scoring.scores_by_area[number])[0].is_scored:
        return
    for part, by_type in enumerate(scoring.scorer.split(number, parts, len(sizes), scoring.grades)):
        # The area's rows are its total, its types, and last, if it has any, the untyped.
        for whole, states in zip(wholes, [by_type.sum(axis=0), *by_type[1:], by_type[0]], strict=False):
            counts = {"count": int(states.sum()), "grades": tuple(states[1:].tolist()), "area_mm2": float(sizes[part])}
            yield part, vars(whole) | counts
