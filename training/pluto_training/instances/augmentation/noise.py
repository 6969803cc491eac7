"""Random fields and amounts, from which made stains and artefacts are drawn."""

import math

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from napari_pluto.arrays import Floats


def smooth_noise(shape: tuple[int, ...], grain: float, random: Generator) -> Floats:
    """A field with a mean of 0 and a deviation near 1, whose blobs are about `grain` pixels across."""
    height, width = shape
    rows, columns = (side / max(grain, 1) for side in shape)
    coarse = random.standard_normal((math.ceil(rows) + 1, math.ceil(columns) + 1), np.float32)
    top, left = random.random(2)
    box = (left, top, left + columns, top + rows)
    return 1.15 * np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC, box))


def shreds(shape: tuple[int, ...], mpp: float, random: Generator) -> Floats:
    """From 0 to about 1: the wisps and crumbs that loose stroma and fat leave, which a soft lens rounds into blobs."""
    grain = log_uniform(2.5, 9, random) / mpp
    height = smooth_noise(shape, grain, random) + random.uniform(0.3, 0.8) * smooth_noise(shape, grain / 2.5, random)
    strands = np.exp(-((smooth_noise(shape, 4 * grain, random) / random.uniform(0.08, 0.4)) ** 2))
    height += random.uniform(0, 1.8) * strands + 0.6 * smooth_noise(shape, 5 * grain, random)
    crumbs = np.tanh((height - random.uniform(0.8, 2.6)).clip(min=0) * log_uniform(0.5, 3, random))
    return ndimage.gaussian_filter(crumbs + random.uniform(0, 0.15) * strands, random.uniform(0.2, 0.8) / mpp)


def log_uniform(low: float, high: float, random: Generator) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))
