"""How far chance could move the difference between two heads' scores on the same images."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from napari_pluto.arrays import Floats, Labels
from pluto_training.common.datasets import Sample, count_objects
from pluto_training.instances.scoring.metrics import object_matches

_BLOCK_WIDTHS = 4
"""A block's side, in widths of an object. Neighbours are merged or missed together, so they are resampled together."""
_RESAMPLES = 1000


def gain_margin(samples: Sequence[Sample], before: Sequence[Labels], after: Sequence[Labels], metric: str) -> float:
    """Half of the 95% interval of the change in mean "pq" or "f1", by a paired Bayesian bootstrap of blocks."""
    random, objects = np.random.default_rng(0), max(1, sum(map(count_objects, samples)))
    area = sum(np.count_nonzero(each.instances * each.reviewed) * each.mpp**2 for each in samples) / objects
    side_um = _BLOCK_WIDTHS * max(1.0, np.sqrt(area))
    gains, weights, count = np.zeros(_RESAMPLES), np.zeros(_RESAMPLES), 0
    for sample, *found in zip(samples, before, after, strict=True):
        sums = _block_sums(sample, found, side_um / sample.mpp, metric)
        drawn = random.exponential(size=(_RESAMPLES, sums.shape[-1]))
        credit, total = sums @ drawn.T
        old, new = np.divide(credit, total, out=np.ones_like(total), where=total > 0)
        weight = drawn.mean(axis=1)
        gains, weights, count = gains + weight * (new - old), weights + weight, count + sums.shape[-1]
    if count < 2:
        return 1.0
    # Heads that agree on a few objects may yet differ on the next one.
    variance = (gains / weights).var() * (count + 1) / (count - 1) + 1 / objects**2
    return float(stats.t.ppf(0.975, count - 1) * np.sqrt(variance))


def _block_sums(sample: Sample, found: Sequence[Labels], side: float, metric: str) -> Floats:
    """(2, heads, blocks): the sum of the objects' scores, and their number. An empty image is one block."""
    centres, ious = zip(*(object_matches(sample.instances, each, sample.reviewed) for each in found), strict=True)
    blocks = np.unique((np.concatenate(centres) // side) @ [sample.instances.shape[1], 1], return_inverse=True)[1]
    heads, scores = np.repeat(np.arange(len(found)), [len(each) for each in ious]), np.concatenate(ious)
    sums = np.zeros((2, len(found), blocks.max(initial=0) + 1))
    np.add.at(sums[0], (heads, blocks), scores > 0 if metric == "f1" else scores)
    np.add.at(sums[1], (heads, blocks), 1)
    return sums
