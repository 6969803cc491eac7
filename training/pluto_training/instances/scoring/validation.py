"""Scoring a head on arrays, straight from its instance maps, at a cost that does not grow with the data set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np
from scipy import ndimage

from napari_pluto.arrays import Labels
from napari_pluto.errors import Check
from napari_pluto.models.instances.segmenter import Segmenter
from pluto_training.common.datasets import Sample, resample, resize_labels
from pluto_training.instances.scoring.metrics import class_layers, class_scores, instance_scores

PADDING = ((16, 16), (16, 16))
_MOST_SIDE = 1024
_CONTEXT = 48
"""Both in pixels at the head's mpp."""


@dataclass(frozen=True)
class Found:
    """What a head found in a sample, on the grid of its labels."""

    instances: Labels
    classes: Labels | None
    """Numbered as the head's card has them, from 1."""


def find(segmenter: Segmenter, sample: Sample, check: Check = lambda: None) -> Found:
    found = segmenter.find(resample(sample, segmenter.card.mpp).pixels, PADDING, check)
    instances = resize_labels(found.labels, sample.instances.shape)
    return Found(instances, None if found.classes is None else (found.classes[instances] + 1) * (instances > 0))


def score(sample: Sample, found: Found, classes: Sequence[str]) -> dict[str, float]:
    """Classes are scored if both sides have them, and not where the labels leave an object's class open."""
    scores = instance_scores(sample.instances, found.instances, sample.reviewed)
    if sample.classes is None or found.classes is None or not classes:
        return scores
    is_open = (sample.instances > 0) & (sample.classes == 0)
    mostly_open = 2 * np.bincount(found.instances.ravel(), is_open.ravel()) > np.bincount(found.instances.ravel())
    judged = np.where(mostly_open[found.instances], 0, found.instances)
    truth = class_layers(sample.instances, sample.classes, len(classes))
    return scores | class_scores(truth, class_layers(judged, found.classes, len(classes)), classes, sample.reviewed)


def at_most(samples: Sequence[Sample], pixels: float, mpp: float) -> list[Sample]:
    """Reviewed pieces of the samples, from each in turn, until they have about this many pixels at `mpp`."""
    spread = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    chosen = []
    for pieces in zip_longest(*(_pieces(sample, mpp) for sample in spread)):
        for piece in filter(None, pieces):
            chosen.append(piece)
            pixels -= piece.reviewed.size * (piece.mpp / mpp) ** 2
            if pixels <= 0:
                return chosen
    return chosen


def _pieces(sample: Sample, mpp: float) -> list[Sample]:
    side, context = (round(length * mpp / sample.mpp) for length in (_MOST_SIDE, _CONTEXT))
    (box,) = ndimage.find_objects(sample.reviewed.view(np.uint8))
    cuts = []
    for span, length in zip(box, sample.reviewed.shape, strict=True):
        start, stop = max(0, span.start - context), min(length, span.stop + context)
        edges = np.linspace(start, stop, -((start - stop) // side) + 1).astype(int)
        cuts.append(list(map(slice, edges[:-1], edges[1:])))
    places = [(rows, columns) for rows in cuts[0] for columns in cuts[1] if sample.reviewed[rows, columns].any()]
    return [
        replace(
            sample,
            pixels=sample.pixels[at],
            instances=sample.instances[at],
            reviewed=sample.reviewed[at],
            classes=None if sample.classes is None else sample.classes[at],
        )
        for at in places
    ]
