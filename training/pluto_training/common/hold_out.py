"""Choosing the part of a data set that is only scored. Free of torch."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
from scipy import ndimage

from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.models.cards import Card
from pluto_training.common.datasets import Sample, count_objects, fingerprint, reviewed_only

_LEAST_OF_SHARE = 0.25
"""A slide with a handful of objects would give a score that means nothing."""


@dataclass(frozen=True)
class Split:
    training: list[Sample]
    held_out: list[Sample]
    about: str
    """What is held out, such as "1 of 3 slides"."""


def by_patterns(samples: Sequence[Sample], patterns: Collection[str]) -> Split:
    is_held = [any(fnmatchcase(sample.name, pattern) for pattern in patterns) for sample in samples]
    return _split(samples, is_held, f"{sum(is_held)} of {len(samples)} images")


def by_origin(samples: Sequence[Sample], share: float, learnt: Collection[str] = ()) -> Split:
    """Hold out whole slides if some can be spared, or else regions, images, or one end of an image.

    `learnt` has the fingerprints of images that the head was trained on. Those are held out only as a last resort.
    """
    if not share:
        return Split(list(samples), [], "nothing")
    counts = [count_objects(sample) for sample in samples]
    is_learnt = [bool(learnt) and fingerprint(sample) in learnt for sample in samples]
    levels = {
        "slides": [sample.slide for sample in samples],
        "regions": [f"{sample.slide}/{sample.region}" for sample in samples],
        "images": [sample.name for sample in samples],
    }
    for level, keys in levels.items():
        sizes: Counter[str] = Counter()
        for key, count in zip(keys, counts, strict=True):
            sizes[key] += count
        if len(+sizes) > 1:
            held = _choose(+sizes, share, {key for key, known in zip(keys, is_learnt, strict=True) if known})
            if sum(sizes[key] for key in held) >= _LEAST_OF_SHARE * share * sizes.total():
                return _split(samples, [key in held for key in keys], f"{len(held)} of {len(sizes)} {level}")
    only = samples[int(np.argmax(counts))]
    rest, end = _cut(only, share)
    return Split([rest if sample is only else sample for sample in samples], [end], "one end of the fullest image")


def about_held_out(splits: Iterable[Split]) -> str:
    return " and ".join(split.about for split in splits if split.held_out) or "nothing"


def learnt_by(head: Card | None) -> set[str]:
    """The fingerprints of the images that it was trained on."""
    return {each for credit in (head.training_data if head else ()) for each in credit.fingerprints}


def in_random_order(groups: Iterable[str]) -> list[str]:
    """The order stays the same as a data set grows."""
    return sorted(groups, key=lambda group: hashlib.sha256(ascii(group).encode()).digest())


def far_end(places: Floats | Labels, shape: tuple[int, ...], share: float) -> Mask:
    """The end of an image that holds this share of the (N, 2) places, along their longer axis. It broadcasts."""
    axis = int(np.ptp(places, axis=0).argmax())
    return np.indices(shape, sparse=True)[axis] > np.quantile(places[:, axis], 1 - share)


def _choose(sizes: Counter[str], share: float, learnt: set[str]) -> set[str]:
    """Pick groups that hold about `share` of the objects."""
    total = sizes.total()
    sparable = [key for key, size in sizes.items() if 2 * size <= total]
    candidates = in_random_order(set(sparable) - learnt or sparable)
    held, room, most = set[str](), share * total, max(1, round(share * len(sizes)))
    # The share also limits how many groups are held out, since each has tissue that training would otherwise lack.
    for key in sorted(candidates, key=lambda key: 2 * sizes[key] < total / len(sizes)):
        if sizes[key] < 2 * room and len(held) < most:
            held.add(key)
            room -= sizes[key]
    return held or {min(candidates, key=sizes.__getitem__)}


def _cut(sample: Sample, share: float) -> tuple[Sample, Sample]:
    """Split one image across its objects' longer axis, as two samples that are each reviewed on one side."""
    ids = np.where(sample.reviewed, sample.instances, 0)
    centres = np.array(ndimage.center_of_mass(ids > 0, ids, np.unique(ids[ids > 0])))
    is_end = far_end(centres, ids.shape, share)
    return reviewed_only(sample, sample.reviewed & ~is_end), reviewed_only(sample, sample.reviewed & is_end)


def _split(samples: Sequence[Sample], is_held: Sequence[bool], about: str) -> Split:
    pairs = list(zip(samples, is_held, strict=True))
    return Split([sample for sample, held in pairs if not held], [sample for sample, held in pairs if held], about)
