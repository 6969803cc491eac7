"""A cell's cytoplasm and membrane, read along rays that leave its nucleus. See docs/reference/cells.md."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_pluto.arrays import Floats, Labels, Mask, Pixels
from napari_pluto.geometry import Box
from napari_pluto.storage.nuclei.measurements import CELL_AREA, COMPLETENESS, CYTOPLASM, MEMBRANE, channels_of
from napari_pluto.storage.nuclei.stains import ABSORBANCE_OF, Stains
from napari_pluto.storage.nuclei.whole_cells import SEARCH_UM, Rays, cast_rays, directions
from napari_pluto.storage.objects.objects import Objects

_RAYS, _STEP_UM, _CELLS_AT_ONCE = 24, 0.5, 400
_WIDEST_UM, _FLANK_UM = 3.0, 1.0
"""A membrane is a ridge of DAB no wider than `_WIDEST_UM`, which mostly falls off within `_FLANK_UM` of its crest."""
_LEAST_RIDGE, _TIMES_THE_NOISE, _MOST_OF_CREST = 0.07, 3.2, 0.75
_BROWN = 0.6
"""The least DAB of a crest, for its haematoxylin. JPEG gives the rim of a dark blue nucleus a little."""
_DAB_AS_DARK = 1.25
"""The DAB that looks as dark as a haematoxylin of 1."""
_COUNTERSTAIN, _MOST_GREYING, _DAB_FOR_GREY = 0.07, 0.35, 1.1
"""`_DAB_FOR_GREY` is under `_DAB_AS_DARK`, since JPEG also darkens the middle of a wide line."""
_INSIDE_UM = 1.0
"""A head may outline a nucleus together with a membrane that hugs it."""
_LEAST_ARC = 0.16
"""Of a cell's outline. Less is taken for noise, or for a neighbour's membrane."""
_MIDWAY_UM, _OWN_SIDE_UM = 0.1, 0.4
"""If a crest lies over `_MIDWAY_UM` past a cell's border, the ray is read `_OWN_SIDE_UM` inside that border."""
_PLAIN_DAB = 0.1


def margin_um(expansion_um: float) -> float:
    """How far around the nuclei's boxes pixels are read. Rays that meet an outline at a slant need the last micron."""
    return expansion_um + SEARCH_UM + _FLANK_UM + 1


def measure_cells(
    pixels: Pixels, box: Box, nuclei: Objects, count: int, mpp: float, expansion_um: float, stains: Stains
) -> dict[str, Floats]:
    """The stored columns of the first `count` cells, from any pixels that cover them and `margin_um` more.

    The other `nuclei` are their neighbours. `stains` only serve to find the membranes.
    """
    rays, flat = cast_rays(nuclei, mpp, expansion_um, _RAYS), pixels.reshape(-1, 3)
    # Every other ray's steps are shifted by half of one, so that no thin ring falls between all of them.
    rays = rays._replace(nucleus=rays.nucleus + np.resize(np.array([-1, 1], np.float32) * _STEP_UM / 4, _RAYS))
    size = np.array(pixels.shape[1::-1])
    scale = size / [box.width, box.height]
    outwards = (directions(_RAYS) * scale / mpp).astype(np.float32).T
    sideways = (directions(_RAYS)[:, ::-1] * [-1, 1]).astype(np.float32).T
    batches = []
    for batch in np.array_split(np.arange(count), -(-count // _CELLS_AT_ONCE)):
        centres = ((nuclei.centres[batch] - box[:2]) * scale).astype(np.float32).T[..., None]

        def sample(radii: Floats, aside: float, centres: Floats = centres) -> tuple[Floats, Mask]:
            x, y = (radii * outwards[at] + (centres[at] + aside * sideways[at]) for at in (0, 1))
            columns, lines = x.clip(0, int(size[0]) - 0.5), y.clip(0, int(size[1]) - 0.5)
            places = lines.astype(np.int32) * int(size[0]) + columns.astype(np.int32)
            return ABSORBANCE_OF.take(flat.take(places, axis=0)), (x == columns) & (y == lines)

        batches.append(_read_batch(sample, Rays(*(each[batch] for each in rays)), expansion_um, stains))
    names = *channels_of(CYTOPLASM), *channels_of(MEMBRANE), COMPLETENESS
    columns = dict(zip(names, np.concatenate(batches).T.astype(np.float32), strict=True))
    return columns | {CELL_AREA: rays.areas_um2()[:count]}


_Sampler = Callable[[Floats, float], tuple[Floats, Mask]]
"""From radii in microns and a shift across the rays in pixels, to the absorbances and which are on the slide."""


class _Ridges(NamedTuple):
    """(cell, ray): the highest ridge of DAB that each ray crosses."""

    out: Floats
    """Its distance from the nucleus. It is infinite if there is none."""
    is_own: Mask
    """Whether it is stained on the cell's own side of the border with a neighbour."""
    colour: Floats
    """(cell, ray, 3): the absorbance there."""
    greying: Floats
    """How much more haematoxylin it reads than its flanks."""


def _read_batch(sample: _Sampler, rays: Rays, expansion_um: float, stains: Stains) -> Floats:
    """(cell, 7): the absorbances of the cytoplasm and of the membrane, NaN if there is none, and its completeness.

    Profiles are (step, cell, ray), and `out` is each step's distance from the nucleus.
    """
    out = np.arange(-_INSIDE_UM - _STEP_UM, expansion_um + SEARCH_UM + _FLANK_UM + 0.01, _STEP_UM, dtype=np.float32)
    out = out[:, None, None]
    absorbance, is_on_slide = sample(rays.nucleus + out, 0)
    dab, edge = stains.density(absorbance, "dab"), np.minimum(rays.grown, rays.border) - rays.nucleus
    ridges = _find_ridges(sample, rays, out, absorbance, dab, stains)
    is_ridge, room = np.isfinite(ridges.out), rays.border - rays.nucleus

    brown, ridge_count = stains.density(ridges.colour, "dab"), is_ridge.sum(axis=1, keepdims=True)
    # A ray that runs along a membrane shows no ridge, but is as dark as those that do.
    crests = (brown * is_ridge).sum(axis=1, keepdims=True) / ridge_count.clip(1)
    like_a_crest = np.where(ridge_count > _RAYS / 3, _MOST_OF_CREST * crests, np.inf).astype(np.float32)
    at_edge = np.searchsorted(out.ravel(), edge - _OWN_SIDE_UM - _STEP_UM / 2).clip(0, len(out) - 1)
    is_along = ~is_ridge & (_at(dab, at_edge) >= like_a_crest) & (edge == room)
    is_inside = is_on_slide & (out >= _FLANK_UM) & (out <= edge - _STEP_UM / 2)
    is_inside &= dab < like_a_crest
    weights = _cytoplasm(dab, out, is_inside, np.where(_has_neighbour(is_ridge), ridges.out, np.inf))
    cytoplasm = np.matmul(weights[:, :, None], absorbance).sum(axis=0)[:, 0] / weights.sum(axis=(0, 2))[:, None]

    # Where nuclei crowd, the cytoplasm between them is a ridge too, but no darker than the rest of it.
    is_roomy = weights.sum(axis=(0, 2)) >= _RAYS / 2
    is_dark = (brown >= stains.density(cytoplasm, "dab")[:, None] + _LEAST_RIDGE) | ~is_roomy[:, None]
    # Nothing can be seen between two nuclei that touch, or off the slide.
    is_seen = is_ridge | ((edge >= _STEP_UM) & (is_on_slide | (out > edge)).all(axis=0))
    is_stained, completeness = _membranes(ridges.out - room, ridges.is_own & is_dark, is_along, is_seen)

    membrane = _membrane_colour(ridges, brown, is_stained & (completeness >= _LEAST_ARC)[:, None], stains)
    return np.column_stack([cytoplasm, membrane, completeness])


def _membrane_colour(ridges: _Ridges, brown: Floats, is_stained: Mask, stains: Stains) -> Floats:
    """Without the palest third of the rays, which is where the line falls between pixels, or runs out."""
    colours, rows = np.full((len(brown), 3), np.nan), np.flatnonzero(is_stained.any(axis=1))
    ranks = np.where(is_stained, -brown, np.inf)[rows].argsort(axis=1).argsort(axis=1)
    is_darker = ranks < is_stained[rows].sum(axis=1, keepdims=True) * 2 / 3
    shares = is_darker / is_darker.sum(axis=1, keepdims=True)
    # JPEG blurs colour more than lightness, so a thin brown line turns grey, which would read as haematoxylin.
    greying = (shares * ridges.greying[rows]).sum(axis=1, keepdims=True).clip(0)
    restored = greying * (_DAB_FOR_GREY * np.array(stains.dab) - stains.haematoxylin)
    colours[rows] = np.einsum("cr,crk->ck", shares, ridges.colour[rows]) + restored
    return colours


def _find_ridges(sample: _Sampler, rays: Rays, out: Floats, absorbance: Floats, dab: Floats, stains: Stains) -> _Ridges:
    floors, room = _opened(dab), rays.border - rays.nucleus
    step, crest = _crests(dab - floors, out, room)
    is_beyond = crest > room + _MIDWAY_UM
    radii = rays.nucleus + np.where(is_beyond, room - _OWN_SIDE_UM, crest).clip(out.min(), out.max())
    # The pixels beside a crest have other noise, so their median does not gain from the search for a peak.
    three, is_on_slide = map(np.stack, zip(*(sample(radii, aside) for aside in (-1, 0, 1)), strict=True))
    first, second, third = stains.density(three, "dab")
    colour = _at(three, np.where((first > second) != (first > third), 0, 1 + ((first > second) != (second > third))))
    (blue, brown), floor = stains.densities(colour), _at(floors, step)
    noise = np.median(np.abs(np.diff(dab[..., ::6], axis=0)), axis=(0, 2))[:, None]
    least = (_TIMES_THE_NOISE * noise).clip(_LEAST_RIDGE, 2 * _LEAST_RIDGE)
    # A band that is as dark from the nucleus on for two microns is a narrow cytoplasm. On a few rays alone, it is a
    # membrane that fills the gap to a close neighbour.
    close = absorbance[(out.ravel() > 0) & (out.ravel() <= 2)].reshape(2, -1, *colour.shape).mean(axis=1)
    is_band = _darkness(close, stains).min(axis=0) >= _MOST_OF_CREST * _darkness(colour, stains)
    is_band &= is_band.mean(axis=1, keepdims=True) >= 0.45

    # JPEG gives a brown nucleus a browner rim.
    in_nucleus = stains.density(sample(rays.nucleus / 2, 0)[0], "dab").mean(axis=1, keepdims=True)
    is_rim = (crest < _STEP_UM) & (in_nucleus > 0.4 * brown)
    is_candidate = np.isfinite(crest) & ~is_band & ~is_rim

    def stands_out(peak: Floats) -> Mask:
        return (peak - floor >= least) & (floor < _MOST_OF_CREST * peak) & is_candidate

    is_own = stands_out(brown) & (brown > _BROWN * blue) & is_on_slide[1]
    # The foot of a neighbour's membrane reaches over the border.
    is_own &= ~is_beyond | (brown - floor >= 0.4 * (_at(dab, step) - floor))
    flanks = (_at(absorbance, (step + shift).clip(0, len(out) - 1)) for shift in (-3, 3))
    inner, outer = (stains.density(flank, "haematoxylin") for flank in flanks)
    # A flank may lie in a nucleus.
    greying = blue - np.minimum(np.maximum(inner, outer), np.minimum(inner, outer) + _COUNTERSTAIN)
    greying = np.minimum(greying, _MOST_GREYING * brown)
    return _Ridges(np.where(is_own | (is_beyond & stands_out(_at(dab, step))), crest, np.inf), is_own, colour, greying)


def _darkness(absorbance: Floats, stains: Stains) -> Floats:
    """As a density of DAB. JPEG keeps its detail, and blurs that of the colour."""
    blue, brown = stains.densities(absorbance)
    return brown + _DAB_AS_DARK * blue


def _at(profiles: NDArray[Any], step: Labels) -> NDArray[Any]:
    """Each ray's value at its own step."""
    places = step * step.size + np.arange(step.size).reshape(step.shape)
    return profiles.reshape(-1, *profiles.shape[3:]).take(places, axis=0)


def _opened(profiles: Floats) -> Floats:
    """Without the peaks that are no wider than a membrane."""
    reach = round(_WIDEST_UM / 2 / _STEP_UM)
    for extreme in (np.minimum, np.maximum):
        before, profiles = profiles, profiles.copy()
        for shift in range(1, reach + 1):
            extreme(profiles[shift:], before[:-shift], out=profiles[shift:])
            extreme(profiles[:-shift], before[shift:], out=profiles[:-shift])
    return profiles


def _crests(ridges: Floats, out: Floats, room: Floats) -> tuple[Labels, Floats]:
    """Each ray's step on its highest ridge, and the distance of that ridge's middle, which is infinite if none."""
    smooth, places = 2 * ridges, out[1:-1]
    smooth[1:] += ridges[:-1]
    smooth[:-1] += ridges[1:]
    before, here, after = smooth[:-2], smooth[1:-1], smooth[2:]
    # Two cells share a membrane, which may lie anywhere up to five sixths of the way from one nucleus to the other.
    is_near = places <= np.minimum(room * 5 / 3 + _STEP_UM, out.max() - _FLANK_UM)
    merits = here * (is_near & (here >= before) & (here >= after))
    merits *= 1 - np.float32(0.6) * (places > room + _STEP_UM)
    step = merits.argmax(axis=0)
    before, here, after, merit = (_at(each, step) for each in (before, here, after, merits))
    middle = places.take(step) + _STEP_UM * (after - before) / (2 * (2 * here - before - after).clip(1e-6))
    return step + 1, np.where(merit > 0, middle, np.inf)


def _membranes(past_border: Floats, is_own: Mask, is_along: Mask, is_seen: Mask) -> tuple[Mask, Floats]:
    """The rays that cross each cell's membrane, and their share of those that could."""

    def share(is_stained: Mask) -> Floats:
        return (is_stained.sum(axis=1) / np.maximum(is_seen.sum(axis=1), _RAYS / 2)).astype(np.float32)

    # A ridge on a neighbour's side counts only where it closes the cell's own ring.
    is_ridge, is_shared = np.isfinite(past_border), np.abs(past_border) <= _OWN_SIDE_UM
    is_closed = (share(is_ridge | is_along) >= 0.8) & (share(is_own | is_shared) >= 0.3)
    is_stained = is_own | (is_ridge & is_closed[:, None])
    is_stained &= _has_neighbour(is_stained)
    is_bridged = is_seen & np.roll(is_stained, 1, axis=1) & np.roll(is_stained, -1, axis=1)
    return is_stained & is_own, share(is_stained | is_bridged | (is_along & is_seen & _has_neighbour(is_stained)))


def _has_neighbour(is_ridge: Mask) -> Mask:
    """A ridge on one ray alone is a speck."""
    return np.any([np.roll(is_ridge, shift, axis=1) for shift in (-2, -1, 1, 2)], axis=0)


def _cytoplasm(dab: Floats, out: Floats, is_inside: Mask, crest: Floats) -> Floats:
    """The samples' weights. The cytoplasm ends at the membrane, or where its stain does, if the cell is that small."""
    is_off_membrane = is_inside & (np.abs(out - crest) > _FLANK_UM + _STEP_UM / 4)
    is_within = is_off_membrane & (out < crest)
    is_close = is_within & (out >= 1.5) & (out <= 2)
    level = ((dab * is_close).sum(axis=(0, 2)) / np.maximum(is_close.sum(axis=(0, 2)), 1))[:, None].astype(np.float32)
    is_stained = (dab >= level / 2) | (level < _PLAIN_DAB)
    # A step that the stain goes on from is not on its blurred edge.
    goes_on = np.roll(is_stained, -1, axis=0) & is_within
    for step in reversed(range(len(out) - 1)):
        goes_on[step] |= goes_on[step + 1]
    # The lesser weights count where a membrane or a neighbour hugs the nucleus, and leaves no other samples.
    weights = np.float32(1e-3) * is_off_membrane + np.float32(1e-6) * (out == _STEP_UM)
    return weights + (is_within & goes_on)
