"""Showing an H&E tile as another laboratory might have stained and scanned it."""

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from napari_pluto.arrays import Pixels
from pluto_training.common.stains import background_density, degrade, photograph, recolour_as_dab, to_density

_BLUEST, _PINKEST = np.array([1.1, 1.4, 0.5]), np.array([0.45, 1.65, 0.9])
"""The mean hues of very blue and very pink sections: each channel's density over the mean of the three."""
_USUAL_DENSITY = 0.5


def from_other_laboratories(tiles: Pixels, random: Generator) -> Pixels:
    """Each of the (n, S, S, 3) tiles turned, zoomed, recoloured and refocused in its own way."""
    return np.stack([degrade(_recoloured(_reframed(tile, random), random), random) for tile in tiles])


def stained_with_dab(tiles: Pixels, random: Generator) -> Pixels:
    """Each tile as immunohistochemistry. Its darkest blobs stand in for nuclei."""
    changed = []
    for tile in tiles:
        red = ndimage.gaussian_filter(tile[..., 0].astype(np.float32), 1)
        nuclei = ndimage.label(red < np.quantile(red, 0.25))[0]
        changed.append(degrade(recolour_as_dab(tile, background_density(tile), nuclei, random), random))
    return np.stack(changed)


def _reframed(tile: Pixels, random: Generator) -> Pixels:
    """Tiles at a picture's edge are partly mirrored, and some pictures are coarser than their tiles."""
    side, margin = len(tile), len(tile) // 2
    turned = np.rot90(tile[:: random.choice([1, -1])], int(random.integers(4)))
    padded = np.pad(turned, [(margin, margin), (margin, margin), (0, 0)], "symmetric")
    span = side * random.uniform(0.8, 1.1)
    left, top = margin + (side - span) * random.uniform(0, 1, 2)
    if random.random() < 0.3:
        left, top = random.uniform(0, 2 * margin + side - span, 2)
    box = left, top, left + span, top + span
    detail = round(side / random.uniform(1, 2.2)) if random.random() < 0.25 else side
    picture = Image.fromarray(padded).resize((detail, detail), Image.Resampling.LANCZOS, box)
    return np.asarray(picture.resize((side, side), Image.Resampling.LANCZOS))


def _recoloured(tile: Pixels, random: Generator) -> Pixels:
    """Replace most of the tile's mean hue, which tells its laboratory, and keep how its parts differ from that."""
    # A tile may hold no glass, so only some of its brightest density is taken for the lamp's.
    glass = background_density(tile).clip(max=random.uniform(0.05, 0.4))
    density = (to_density(tile).reshape(-1, 3) - glass).clip(min=0) + 1e-3
    darkness = density.mean(axis=1, keepdims=True)
    own_hue = density.sum(axis=0) / darkness.sum()
    hue = _BLUEST + random.uniform(0, 1) * (_PINKEST - _BLUEST)
    hue = 1 + random.uniform(0.6, 1.7) * (hue - 1) + random.normal(0, 0.05, 3)
    hue += random.uniform(0, 0.5) * (own_hue - hue)
    local = (density / darkness - own_hue) @ (np.eye(3) * random.uniform(0.3, 1.5) + random.normal(0, 0.15, (3, 3)))
    mean = darkness.mean()
    strength = np.clip((_USUAL_DENSITY / mean) ** random.uniform(0, 0.7), 0.4, 1.3) * np.exp(random.normal(0, 0.3))
    darkness = strength * mean * (darkness / mean) ** np.exp(random.uniform(-0.25, 0.35))
    changed = (darkness * (hue + local).clip(min=0)).astype(np.float32)
    return photograph(changed.T, random, most_stray_light=0.08).reshape(tile.shape)
