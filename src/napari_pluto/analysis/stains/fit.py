"""Estimating the background and the stains' colours from pixels. docs/reference/scoring.md describes the method."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_pluto.arrays import Floats, Mask, Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.storage.nuclei.stains import ABSORBANCE_OF, DAB, HAEMATOXYLIN, Stains, Triple, unit
from napari_pluto.storage.positivity import USUAL_THRESHOLDS

FIT_VERSION = 2
"""Raise it with any change to the estimates, so that those which are cached are made again."""
_LIGHTEST_PERCENTILE, _NEARLY = 98, 0.94
"""The very lightest pixels are noise, or halos from sharpening, so the white is that of all those nearly as light."""
_STAINED = 0.15
"""An optical density."""
_BLACK = 20
"""A pixel this dark in any channel has lost its colour."""
_BLUE = 0.87
"""The most that a blue pixel absorbs of blue, for what it does of red. Dense DAB, which is black, is nearer 1."""
_BROWN, _WARM = 1.5, 1.1
"""The least that DAB absorbs of blue, for what it does of red: by itself, and faintly over haematoxylin."""
_LEAST_SHARE = 0.003
"""Of the pixels. Fewer of one colour are taken for noise."""
_DAB_IN_BLUE = 0.1
"""What dark blue nuclei may read as: half of the first threshold."""
_SPREAD_OF_BLUE = 0.15
_PINK_SHARE, _PLAINLY_PINK = 0.1, 0.35
_WIDEST_SPOT, _NEAR_A_SPOT = 25, 7
"""In the fields' pixels, which are a micron wide."""
_LIGHT_GAPS = 95
"""A percentile. The other gaps may be stained cytoplasm."""
_SPOT = 0.8
"""The most that a spot lets through of the light around it."""
_NOISE = 0.02
_MOST_HAZE = 0.09
"""More DAB than this between the nuclei is a stain."""
_FEWEST_GAPS = 0.05
_STRONG_DAB, _LEAST_DAB = (0.7, 1.0, 1.25, 1.5), (0.08, 0.2, 0.2, 0.33)
"""What counts as brown goes by how dark a slide's strong DAB is. Most scans lie on the level stretch in the middle."""
_GREY, _COLOURED_SHARE = 0.1, 0.1

AroundNuclei = tuple[Triple, Pixels, Pixels]


def fit_white(fields: Sequence[Pixels], percentile: float = _LIGHTEST_PERCENTILE) -> Triple:
    pixels = _flat(fields)
    lightness = pixels.sum(axis=1, dtype=int)
    return _level(np.median(pixels[lightness >= _NEARLY * np.percentile(lightness, percentile)], axis=0))


def fit_stains(around: AroundNuclei) -> tuple[Stains, float]:
    """The standard stains, changed only so far that neither the background nor dark blue reads as DAB; and the least
    DAB of a positive nucleus.

    Only the nuclei and what lies close to them have a say, so glass or padding around the tissue changes nothing.
    """
    white, pixels, smooth = around
    white = _without_dab(white, pixels)
    densities = _densities(pixels, white)
    first, second = Stains().densities(densities)
    turn = dab_in_blue = 0.0
    if (is_blue := _are_blue(densities, pixels)).mean() >= _LEAST_SHARE:
        strengths, leaks = first[is_blue], second[is_blue] / first[is_blue]
        # Weakly positive nuclei are blue too, and may be the most. They stand apart from the bluest.
        leak = min(np.median(leaks), np.percentile(leaks, 10, method="nearest") + _SPREAD_OF_BLUE)
        dark = np.percentile(strengths[leaks <= leak], 90)
        turn, dab_in_blue = max(0, leak - _DAB_IN_BLUE / dark), min(leak * dark, _DAB_IN_BLUE)
    stains = Stains(haematoxylin=unit(HAEMATOXYLIN + turn * np.array(DAB)), white=white)
    densities = _densities(smooth, white)
    dab = stains.density(ABSORBANCE_OF[smooth], "dab")
    if np.mean((dab > USUAL_THRESHOLDS[0]) & (densities[:, 2] > _WARM * densities[:, 0])) < _LEAST_SHARE:
        return stains, USUAL_THRESHOLDS[0]
    strong = np.percentile(dab[dab > _STAINED], 90)
    return stains, round(float(max(np.interp(strong, _STRONG_DAB, _LEAST_DAB), 2 * dab_in_blue)), 2)


def _without_dab(white: Triple, pixels: Pixels) -> Triple:
    """The white of the gaps, moved so that a faint haze reads no DAB, but a stained cytoplasm does."""

    def moved(dab: float) -> Triple:
        return _level(white * 10 ** (-dab * np.array(DAB)))

    densities = _densities(pixels, white)
    first, second = Stains().densities(densities)
    # If all around them is brown, blue nuclei read less than no DAB.
    if (is_blue := first > _STAINED).mean() >= _LEAST_SHARE:
        in_white = Stains().density(-np.log10(np.divide(white, 255)), "dab")
        lack = min(-float(np.percentile(second[is_blue], 25)), float(in_white))
        has_gaps = np.mean(np.abs(densities).max(axis=1) < _MOST_HAZE) > _FEWEST_GAPS
        if lack > (_STAINED if has_gaps else 0):
            return moved(-lack)
    is_pale = (densities.mean(axis=1) < _STAINED) & (densities.mean(axis=1) > -_NOISE)
    haze = float(np.median(second[is_pale])) if is_pale.any() else 0
    return moved(haze if haze <= _MOST_HAZE else 0)


def around_nuclei(fields: Sequence[Pixels]) -> AroundNuclei:
    """The colour of the lightest gaps between dark spots, and the pixels in and near those: sharp, then blurred."""
    gaps, near, blurred = [], [], []
    for field in fields:
        smooth = ndimage.uniform_filter(field.astype(np.float32), (3, 3, 1)).round().astype(np.uint8)
        # A closing fills spots, but not the step from a picture to the padding beside it.
        background = ndimage.grey_closing(smooth, (_WIDEST_SPOT, _WIDEST_SPOT, 1))
        is_spot = (smooth < _SPOT * background).any(axis=2)
        gaps.append(background[is_spot])
        near.append(field[is_near := ndimage.maximum_filter(is_spot, _NEAR_A_SPOT)])
        blurred.append(smooth[is_near])
    if not sum(map(len, gaps)):
        return fit_white(fields), _flat(fields), _flat(fields)
    return fit_white(gaps, _LIGHT_GAPS), np.concatenate(near), np.concatenate(blurred)


def has_colour(around: AroundNuclei) -> bool:
    """False for a grey picture, even under a tinted lamp or with a coloured mark on it. Blank glass is not grey."""
    white, pixels, _ = around
    densities = _densities(pixels, white)
    stained = densities[densities.mean(axis=1) > _STAINED / 2]
    is_coloured = np.ptp(stained, axis=1) > _NOISE + _GREY * stained.mean(axis=1)
    return not len(stained) or bool(is_coloured.mean() > _COLOURED_SHARE)


def fit_stain_vectors(fields: Sequence[Pixels]) -> Stains:
    """The bluest and the brownest colours, much as in Macenko's method. A stain that is absent stays standard."""
    white, pixels = fit_white(fields), _flat(fields)
    densities = _densities(pixels, white)
    red, _, blue = densities.T
    kinds = ((_are_blue(densities, pixels), red, blue), (_are_brown(densities, pixels), blue, red))
    found: list[Triple | None] = []
    for is_stain, strong, weak in kinds:
        if is_stain.mean() < _LEAST_SHARE:
            found.append(None)
            continue
        impurity = weak[is_stain] / strong[is_stain]
        found.append(unit(densities[is_stain][impurity <= np.percentile(impurity, 25)].mean(axis=0).clip(0)))
    if not any(found):
        raise PlutoError("Nothing here is blue or brown. Go to an area with both stains and some background.")
    return Stains(haematoxylin=found[0] or HAEMATOXYLIN, dab=found[1] or DAB, white=white)


def looks_like_h_and_e(fields: Sequence[Pixels]) -> bool:
    """Eosin absorbs far more green than red or blue, as neither haematoxylin nor DAB does."""
    pixels = _flat(fields)
    # Where brown fills the fields, their lightest pixels are blue nuclei, beside which it would look pink.
    if _are_brown(ABSORBANCE_OF[pixels], pixels).mean() > 0.5:
        return False
    # A field without glass has a pink white.
    red, green, blue = fit_white(fields)
    densities = _densities(pixels, (red, max(green, (red + blue) / 2), blue))
    red, green, blue = densities.T
    is_stained = green > _STAINED / 2
    pink = np.count_nonzero(is_stained & (green > 1.5 * red) & (green > 1.2 * blue))
    # Violet haematoxylin is a little pink too, so short of plain eosin it takes next to no brown to make IHC.
    times_the_brown = 3 if pink > _PLAINLY_PINK * is_stained.sum() else 50
    return bool(pink > max(_PINK_SHARE * is_stained.sum(), times_the_brown * _are_brown(densities, pixels).sum()))


def _are_brown(densities: Floats, pixels: Pixels) -> Mask:
    red, green, blue = densities.T
    return (blue > 2 * _STAINED) & (blue > _BROWN * red) & (blue > green) & (pixels.min(axis=1) > _BLACK)


def _are_blue(densities: Floats, pixels: Pixels) -> Mask:
    red, _, blue = densities.T
    return (Stains().densities(densities)[0] > _STAINED) & (blue < _BLUE * red) & (pixels.min(axis=1) > _BLACK)


def _flat(fields: Sequence[Pixels]) -> Pixels:
    return np.concatenate([field.reshape(-1, 3) for field in fields])


def _densities(pixels: Pixels, white: Triple) -> Floats:
    return ABSORBANCE_OF[pixels] + np.log10(np.divide(white, 255)).astype(np.float32)


def _level(colour: Floats) -> Triple:
    red, green, blue = colour.round(1).clip(1, 255).tolist()
    return red, green, blue
