"""Labels that may leave a choice: each pixel has a bit for every class that it may be. Free of torch.

So a set that marks only epithelium can be learnt beside one that tells fat from muscle.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.stats import multivariate_normal

from napari_pluto.arrays import Floats, Labels, Mask, Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.models.maps.card import BACKGROUND
from pluto_training.common.stains import background_density, to_density
from pluto_training.maps.recipe import Growth

Choices = Labels

_VOTE_UM, _CROWD_UM, _GAP_UM, _BORDER_UM, _NUCLEUS_UM = 8, 16, 10, 3, 5
_SURE, _FEWEST_UM2, _FEW_CELLS = 0.4, 300, 1e-4
_EPITHELIAL_VOTES = 2.5
"""An epithelial cell covers about this many times the area of another."""
_FEW_LYMPHOCYTES, _MANY_LYMPHOCYTES = 1500e-6, 3500e-6
"""In a square micron."""
_DARK, _PINK = 0.3, 0.11
"""A place is stained if it is this much denser than glass, or absorbs this much more green than other light."""


@dataclass(frozen=True, eq=False)
class LabelledPicture:
    name: str
    mpp: float
    pixels: Pixels
    choices: Choices
    group: str
    """Pictures of one group are held out together."""


def bits_of(names: Iterable[str], classes: Sequence[str]) -> int:
    """No names leave every class open."""
    if unknown := set(names) - set(classes):
        raise PlutoError(f"The recipe labels pixels as {min(unknown)}, which is none of its classes. Add it to them.")
    return sum(1 << classes.index(name) for name in set(names) or classes)


def without_clear_classes(choices: Choices, pixels: Pixels, mpp: float, clear: int) -> Choices:
    red, green, blue = ndimage.uniform_filter(to_density(pixels), round(1 + 3 / mpp), axes=(0, 1)).transpose(2, 0, 1)
    is_stained = (red + green + blue) / 3 - background_density(pixels).mean() > _DARK
    is_stained |= green - (red + blue) / 2 > _PINK
    return np.where(is_stained & (choices & ~clear != 0), choices & ~clear, choices)


def grow_regions(
    pixels: Pixels, mpp: float, places: Floats, types: Sequence[str], growth: Growth, classes: Sequence[str]
) -> Choices:
    """Regions from the (row, column) and type of every nucleus. Distance alone would swallow the collagen between
    two nests, so the picture's own colours settle their borders. A nest takes in the lymphocytes within it."""
    shape = pixels.shape[:2]

    def marks(is_kept: Mask) -> Floats:
        counts = np.zeros(shape, np.float32)
        np.add.at(counts, tuple(places[is_kept].astype(int).clip(0, np.subtract(shape, 1)).T), 1 / mpp**2)
        return counts

    def distance_um(mask: Mask) -> Floats:
        return ndimage.distance_transform_edt(~mask, mpp) if mask.any() else np.full(shape, 1e3)

    names = np.array(types, str)
    epithelial, others = marks(names == growth.epithelial), marks(names != growth.epithelial)
    votes, against = (ndimage.gaussian_filter(each, _VOTE_UM / mpp) + _FEW_CELLS for each in (epithelial, others))
    to_epithelial, to_other = distance_um(epithelial > 0), distance_um(others > 0)
    # Halfway between the distance to a nucleus and that to the outline of a nest, which bridges small gaps.
    in_nest = distance_um(to_epithelial > growth.reach_um + _GAP_UM) - _GAP_UM
    depth = (in_nest + growth.reach_um - to_epithelial) / 2
    odds = depth.clip(-18, 5) / _BORDER_UM + np.log(_EPITHELIAL_VOTES * votes / against).clip(-4, 0.5) - 0.5
    colour = _colour_odds(pixels, mpp, odds > 1, odds < -1) if growth.by_colour else np.zeros(shape)
    colour *= 1 - np.exp(-((to_epithelial / _NUCLEUS_UM) ** 2))
    odds, colour = ndimage.gaussian_filter([odds + colour, colour], 3 / mpp, axes=(1, 2))
    # Some nuclei of a nest go unmarked, so their absence alone does not make stroma.
    is_outside = (odds < -_SURE) & ((to_epithelial > growth.doubt_um) | (to_other < to_epithelial) | (colour < -1))
    crowd = ndimage.gaussian_filter(marks(names == growth.lymphocyte), _CROWD_UM / mpp)

    def bits(*names: str) -> int:
        return bits_of(names, classes)

    rules = [
        (odds > _SURE, bits("epithelium")),
        (~is_outside, bits()),
        (crowd > _MANY_LYMPHOCYTES, bits("lymphocyte-rich")),
        (crowd > _FEW_LYMPHOCYTES, bits("lymphocyte-rich", "stroma")),
        (to_other < 2 * growth.reach_um, bits("stroma", "fat", BACKGROUND)),
    ]
    masks, choices = zip(*rules, strict=True)
    return np.select(masks, choices, bits("stroma", "fat", "debris", BACKGROUND)).astype(np.int32)


def _colour_odds(pixels: Pixels, mpp: float, inside: Mask, outside: Mask) -> Floats:
    """The log odds that a place is coloured like those inside rather than those outside."""
    density = ndimage.gaussian_filter(to_density(pixels), 1.5 / mpp, axes=(0, 1))
    if min(inside.sum(), outside.sum()) * mpp**2 < _FEWEST_UM2:
        return np.zeros(inside.shape)
    within, without = (
        multivariate_normal(density[mask].mean(axis=0), np.cov(density[mask].T) + 1e-5 * np.eye(3)).logpdf(density)
        for mask in (inside, outside)
    )
    return (within - without).clip(-4, 2.5)
