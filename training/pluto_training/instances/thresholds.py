"""Fitting a HoVer head's thresholds to the way that somebody draws: how wide, how finely split, how small."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from napari_pluto.errors import Check
from napari_pluto.models.instances.card import WatershedSettings
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.models.instances.watershed import find_instances
from pluto_training.common.datasets import Sample, resample, resize_labels
from pluto_training.instances.scoring.metrics import instance_scores
from pluto_training.instances.scoring.validation import PADDING, at_most

_PIXELS = 1e6
_FACTORS = {"foreground": 1.15, "peak": 1.1, "prominence": 1.5, "min_area_um2": 1.6}
_MOST_MOVES = 3
_LEAST_GAIN = 0.001
"""Of PQ. A smaller one is likely chance."""


def fit_thresholds(segmenter: Segmenter, samples: Sequence[Sample], check: Check) -> WatershedSettings:
    """Move each threshold in turn for as long as PQ rises. The network runs only once."""
    mpp = segmenter.card.mpp
    samples = at_most(samples, _PIXELS, mpp)
    maps = [segmenter.maps(resample(sample, mpp).pixels, PADDING, check) for sample in samples]

    @cache
    def quality(settings: WatershedSettings) -> float:
        check()
        scores = []
        for sample, each in zip(samples, maps, strict=True):
            found = resize_labels(find_instances(each, settings, mpp), sample.instances.shape)
            scores.append(instance_scores(sample.instances, found, sample.reviewed)["pq"])
        return float(np.mean(scores))

    best = segmenter.card.watershed
    for name, factor in _FACTORS.items():
        first = best
        for change in (factor, 1 / factor):
            for _ in range(_MOST_MOVES):
                value = round(getattr(best, name) * change, 3)
                tried = best.model_copy(update={name: value})
                if (name != "min_area_um2" and value > 0.9) or quality(tried) < quality(best) + _LEAST_GAIN:
                    break
                best = tried
            if best != first:
                break
    return best
