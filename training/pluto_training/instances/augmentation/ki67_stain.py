"""H&E recoloured in the extremes of a real nuclear immunostain.

Under a weak counterstain a negative nucleus is hardly darker than the fibres around it. A positive one may be faint,
black, or brown only in its nucleoli, and DAB also lies in grains and wisps that are no nuclei.
"""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from napari_pluto.arrays import Floats, Labels, Pixels
from pluto_training.common.stains import BLUE_COUNTERSTAIN, DAB, HAEMATOXYLIN, photograph, relative_stains
from pluto_training.instances.augmentation.noise import log_uniform, smooth_noise


def recolour_as_ki67(pixels: Pixels, background: Floats, instances: Labels, mpp: float, random: Generator) -> Pixels:
    inside = instances > 0
    haematoxylin, eosin = (each.astype(np.float32) for each in relative_stains(pixels, background, inside))
    nuclear = ndimage.gaussian_filter(inside.astype(np.float32), random.uniform(0.25, 0.5) / mpp)
    chromatin = ndimage.gaussian_filter(haematoxylin, random.uniform(0, 0.5) / mpp) ** random.uniform(0.4, 1)
    cytoplasm = (1 - nuclear) * (eosin + haematoxylin) / 2

    # Each nucleus has a strength of its own, and what lies between them keeps some of the counterstain.
    own = np.exp(random.normal(0, random.uniform(0.05, 0.4), instances.max() + 1)).astype(np.float32)
    own[0] = 1
    between = (1 - nuclear) * haematoxylin * random.uniform(0.25, 1) + cytoplasm * random.uniform(0, 0.25)
    strength = log_uniform(0.12, 0.8 if random.random() < 0.8 else 2.2, random)
    blue = strength * (nuclear * chromatin * own[instances] + between)
    brown = _nuclear_dab(instances, chromatin, mpp, random)
    blue *= 1 - brown.clip(0, 1) * random.uniform(0, 1)
    brown += _stray_dab(brown, cytoplasm, 1 - nuclear, mpp, random)
    # Unstained fibres still bend the light, and dense DAB is black, not a deeper orange.
    grey = cytoplasm * random.uniform(0, min(0.15, 0.6 * strength)) + brown**2 * random.uniform(0, 0.12)

    counterstain = HAEMATOXYLIN + random.uniform(-0.6, 1.7) * (BLUE_COUNTERSTAIN - HAEMATOXYLIN)
    counterstain += log_uniform(0.02, 0.7, random) * (counterstain.mean() - counterstain)
    dab = DAB + random.uniform(-0.1, 0.15) * np.array([1, 0.3, -0.6]) + random.uniform(0, 0.4) * np.array([0, 0.3, 1])
    colours = np.stack([counterstain + random.normal(0, 0.03, 3), dab + random.normal(0, 0.04, 3), np.ones(3)], axis=1)
    density = colours.astype(np.float32) @ np.stack([blue, brown, grey]).reshape(3, -1)
    return photograph(density, random, most_stray_light=random.choice([0, 0, 0.15])).reshape(pixels.shape)


def _nuclear_dab(instances: Labels, chromatin: Floats, mpp: float, random: Generator) -> Floats:
    count = instances.max() + 1
    is_positive = random.random(count) < random.uniform(-0.15, 0.9)
    is_positive[0] = False
    amounts = log_uniform(0.6, 6, random) * np.exp(random.normal(0, random.uniform(0.3, 0.9), count))
    amounts = (is_positive * amounts.clip(0.2, 8)).astype(np.float32)
    speckling = (random.random(count) < random.uniform(0, 0.7)) * random.uniform(0.6, 0.97, count)
    in_speckles = speckling.astype(np.float32)[instances]
    grains = smooth_noise(instances.shape, random.uniform(1, 2.5) / mpp, random) + chromatin - 1
    speckles = (1.5 * (grains - random.uniform(0, 1))).clip(0, 1.5)
    brown = amounts[instances] * ((1 - in_speckles) * chromatin + in_speckles * speckles)
    return ndimage.gaussian_filter(brown, random.uniform(0.2, 0.45) / mpp)


def _stray_dab(nuclear_dab: Floats, cytoplasm: Floats, outside: Floats, mpp: float, random: Generator) -> Floats:
    """A haze, a seep from positive nuclei, and now and then stained cytoplasm or grains of pigment."""
    shape = cytoplasm.shape
    seep = ndimage.uniform_filter(nuclear_dab, max(1, round(5 / mpp))) * random.uniform(0, 0.35)
    brown = cytoplasm * (log_uniform(0.005, 0.15, random) + seep)
    if random.random() < 0.25:
        patches = smooth_noise(shape, random.uniform(10, 50) / mpp, random) + random.uniform(-0.8, 0.8)
        brown += cytoplasm ** random.uniform(1, 2) * patches.clip(0, 1) * random.uniform(0.3, 2)
    if random.random() < 0.25:
        grains = smooth_noise(shape, random.uniform(0.6, 1.3) / mpp, random) + smooth_noise(shape, 12 / mpp, random) / 2
        brown += outside * (grains - random.uniform(2, 3)).clip(0, 1) * random.uniform(1, 4)
    return brown
