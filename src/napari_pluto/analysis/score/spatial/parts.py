"""The scores of an area's compartments and of its bands, which add up to the area's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
PLOTTED_BAND_UM = 20
"""The width of the bands that are plotted if none are asked for."""
_SLIVER = 0.02
"""A share of the largest band. In less, a few cells make a spike."""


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
    is_unreliable = scoring.has_dab and table.types is not None and table.types.is_from_h_and_e
    count = sum(each.count for each in typed) if table.tumour_types and not is_unreliable else 0
    cellularity = 100 * sum(each.count for each in typed if each.type in table.tumour_types) / count if count else None
    sizes = dict(zip(names := scoring.places.compartments, _compartment_sizes(scoring, number).tolist(), strict=False))
    if not scores[0].is_scored or tumour_class(names) not in names:
        return Composition(scores[0].region, None, None, cellularity)
    stroma = sum(sizes.get(name, 0) for name in STROMA)
    return Composition(scores[0].region, sizes[tumour_class(names)], stroma, cellularity)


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
    distances, width = scoring.distances(), scoring.settings.band_um or PLOTTED_BAND_UM
    edges = np.arange(-(REACH_UM // width), REACH_UM // width + 1) * width
    band_at = np.searchsorted(edges, np.arange(-REACH_UM, REACH_UM + 2))
    profile, microns = _profile(scoring, number), whole_microns(distances.um[scoring.scorer.rows(number)])
    bands = band_at[microns + REACH_UM]
    sizes = np.bincount(band_at[profile.microns + REACH_UM], profile.mm2, len(edges) + 1)
    ends, counts = [None, *edges.tolist(), None], np.bincount(bands, minlength=len(sizes))
    found = (each for each in _split(scoring, number, bands, sizes) if sizes[each[0]] or counts[each[0]])
    return [BandScore(**fields, from_um=ends[band], to_um=ends[band + 1]) for band, fields in found]


def density_curve(bands: Sequence[BandScore], type_name: str) -> tuple[Floats, Floats]:
    """The middle of each of one area's closed bands, and the type's density there. A sliver of a band has NaN."""
    closed = [each for each in bands if each.type == type_name and None not in (each.from_um, each.to_um)]
    start, end, count, mm2 = (
        np.array([(b.from_um, b.to_um, b.count, b.area_mm2) for b in closed], float).reshape(-1, 4).T
    )
    return (start + end) / 2, count / np.where(mm2 > _SLIVER * mm2.max(initial=0), mm2, np.nan)


def _profile(scoring: "Scoring", number: int) -> Profile:
    profile, within = scoring.distances().profiles[scoring.areas[number].samples], scoring.settings.within_um
    return profile if within is None else Profile(*(each[profile.microns <= within] for each in profile))


def _compartment_sizes(scoring: "Scoring", number: int) -> Floats:
    if (samples := scoring.areas[number].samples) is None:
        return np.zeros(0)
    sized = samples if scoring.settings.within_um is None else _profile(scoring, number)
    return np.bincount(sized.labels, sized.mm2, len(scoring.places.compartments)).astype(float)


def _split(scoring: "Scoring", number: int, parts: Labels, sizes: Floats) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each part's number, with the fields of a score for each of the area's rows. `parts` has its nuclei's."""
    if not (wholes := scoring.scores_by_area[number])[0].is_scored:
        return
    for part, by_type in enumerate(scoring.scorer.split(number, parts, len(sizes), scoring.grades)):
        # The area's rows are its total, its types, and last, if it has any, the untyped.
        for whole, states in zip(wholes, [by_type.sum(axis=0), *by_type[1:], by_type[0]], strict=False):
            counts = {"count": int(states.sum()), "grades": tuple(states[1:].tolist()), "area_mm2": float(sizes[part])}
            yield part, {"region": whole.region, "type": whole.type, "is_ki67_index": whole.is_ki67_index, **counts}
