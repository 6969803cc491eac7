"""The tokens at a sample's nuclei, as it is and in changed copies. They are kept on disk while a run lasts."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from skimage.filters import threshold_otsu
from skimage.segmentation import expand_labels

from napari_pluto.arrays import Floats, Labels, Pixels
from napari_pluto.atomic import replacing
from napari_pluto.errors import Check
from napari_pluto.models.cell_types.nucleus_tokens import NucleusReader
from pluto_training.cell_types.data import has_outlines
from pluto_training.common.datasets import Sample, resample
from pluto_training.common.stains import background_density, degrade, jitter_stain, recolour_as_dab

_ZOOM = 1.12
"""The zoom is small, since a nucleus's size is evidence of its type."""
_RADIUS_UM = 6.0


def tokens_at(
    reader: NucleusReader,
    sample: Sample,
    points: Floats,
    check: Check = lambda: None,
    restain: Callable[[Pixels], Pixels] = lambda pixels: pixels,
) -> Floats:
    """At (N, 2) x and y in the sample's own pixels. Each window is restained by itself."""
    pixels = resample(sample, reader.settings.mpp).pixels
    height, width = pixels.shape[:2]
    points = points * np.divide((width, height), sample.pixels.shape[1::-1])
    return reader.read(lambda *box: restain(pixels[box[1] : box[3], box[0] : box[2]]), (width, height), points, check)


@dataclass(frozen=True)
class TokenCache:
    reader: NucleusReader
    folder: Path
    dab: float
    seed: int

    def tokens(self, sample: Sample, points: Floats, copy: int, check: Check) -> Floats:
        """Copy 0 is the sample as it is."""
        about = (self.reader.backbone.record, self.reader.settings, sample.mpp, copy, self.dab, self.seed)
        digest = hashlib.sha256(sample.pixels.tobytes() + points.tobytes() + repr(about).encode())
        path = self.folder / f"v1-{digest.hexdigest()[:24]}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        if copy:
            pixels_digest = hashlib.sha256(sample.pixels.tobytes()).digest()
            tokens = self._changed(sample, points, np.random.default_rng([self.seed, copy, *pixels_digest]), check)
        else:
            tokens = tokens_at(self.reader, sample, points, check)
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.save(file, tokens := tokens.astype(np.float16))
        return tokens

    def _changed(self, sample: Sample, points: Floats, random: Generator, check: Check) -> Floats:
        sample = replace(sample, mpp=sample.mpp * _ZOOM ** random.uniform(-1, 1))
        pixels, background = sample.pixels, background_density(sample.pixels)
        if is_dab := random.random() < self.dab:
            pixels = recolour_as_dab(pixels, background, _outlines(sample), random)
        for _ in range(random.integers(4)):
            pixels, points = np.rot90(pixels), np.column_stack([points[:, 1], pixels.shape[1] - points[:, 0]])
        if random.random() < 0.5:
            pixels, points = pixels.swapaxes(0, 1), points[:, ::-1]
        blank = np.zeros(pixels.shape[:2], np.uint8)

        def restain(window: Pixels) -> Pixels:
            return degrade(window if is_dab else jitter_stain(window, background, random), random)

        return tokens_at(self.reader, Sample("", sample.mpp, pixels, blank, blank > 0), points, check, restain)


def _outlines(sample: Sample) -> Labels:
    """The sample's outlines. If it has only points, the dark pixels near each point."""
    if has_outlines(sample):
        return sample.instances
    near, red = expand_labels(sample.instances, _RADIUS_UM / sample.mpp), sample.pixels[..., 0]
    return near * (red <= threshold_otsu(red[near > 0]))
