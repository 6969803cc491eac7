"""Random fields and amounts, from which made stains and artefacts are drawn."""

import math

import numpy as np
from numpy.random import Generator
from PIL import Image

from napari_pluto.arrays import Floats


def smooth_noise(shape: tuple[int, ...], grain: float, random: Generator) -> Floats:
    """A field with a mean of 0 and a deviation near 1, whose blobs are about `grain` pixels across."""
    height, width = shape
    rows, columns = (side / max(grain, 1) for side in shape)
    coarse = random.standard_normal((math.ceil(rows) + 1, math.ceil(columns) + 1), np.float32)
    top, left = random.random(2)
    box = (left, top, left + columns, top + rows)
    return 1.15 * np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC, box))


def log_uniform(low: float, high: float, random: Generator) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))
