"""Saying plainly how a new head did on what it was not trained on. A margin is half of a gain's 95% interval."""

from collections.abc import Mapping

import numpy as np

from napari_pluto.arrays import Labels, Mask
from pluto_training.common.scores import named
from pluto_training.jobs.kind import Outcome

UNSCORED = "Nothing was held out, so the new head has no score. Check it by eye."
_DECIDING = "balanced_accuracy"
_DEVIATIONS = 1.96
_NO_DIFFERENCE = 0.005
_WORTH_KNOWING = 0.02
"""If a change of this size cannot be ruled out, it is too soon to say that there is none."""


def compared(before: float, after: float, no_difference: float = _NO_DIFFERENCE) -> tuple[str, bool]:
    """The words for a change in a score, such as "better than", and whether it is for the worse."""
    gain = after - before
    is_worse = gain <= -no_difference
    return "worse than" if is_worse else "better than" if gain >= no_difference else "no better than", is_worse


def judge_change(
    score: str, before: float, after: float, margin: float, where: str, start: str, is_few: bool = False
) -> tuple[str, bool]:
    """A sentence or two on a new head against the head `start`, and whether it is surely worse.

    `is_few` says that there is too little to show a gain, whatever the interval.
    """
    gain = after - before
    interval = f"{max(gain - margin, -1):+.3f} to {min(gain + margin, 1):+.3f}"
    change = f"{score} went from {before:.3f} to {after:.3f} on {where}. The change's 95% interval is {interval}."
    if (is_few and gain > margin) or (abs(gain) <= margin and abs(gain) + margin > _WORTH_KNOWING):
        return f"Too few to tell whether the new head is better than {start}: {change}", False
    how, is_worse = compared(before, after, max(margin, _NO_DIFFERENCE))
    return f"The new head is {how} {start}: {change}", is_worse


def paired_margin(truth: Labels, was_right: Mask, is_right: Mask) -> float:
    """Of balanced accuracy, from two heads' answers to the same items: Agresti and Min's, within each class."""
    _, classes, sizes = np.unique(truth, return_inverse=True, return_counts=True)
    change = is_right.astype(int) - was_right
    net, changed = np.bincount(classes, change), np.bincount(classes, np.abs(change))
    variances = (changed + 1 - net**2 / (sizes + 2)) / (sizes + 2) ** 2
    return float(_DEVIATIONS * np.sqrt(variances.sum()) / len(sizes))


def unpaired_margin(truth: Labels, *scores: Mapping[str, float]) -> float:
    """Of balanced accuracy, from the heads' scores alone: Agresti and Caffo's. It is wider than a paired one."""
    sizes = np.unique(truth, return_counts=True)[1]
    shares = np.array([(each[_DECIDING] * sizes + 1) / (sizes + 2) for each in scores if each])
    return float(_DEVIATIONS * np.sqrt((shares * (1 - shares) / (sizes + 2)).sum()) / len(sizes))


def judge_classifier(
    before: Mapping[str, float],
    after: Mapping[str, float],
    held_out: str,
    start: str,
    report: str = "",
    margin: float = 0,
) -> Outcome:
    """`held_out` is such as "12 held-out slides". `start` names the head that training started from, if any."""
    is_worse = False
    if not after:
        verdict = UNSCORED
    elif not before:
        verdict = f"The new head's balanced accuracy is {after[_DECIDING]:.3f} on {held_out}."
        verdict += f" {start} lacks some of these classes, so the two cannot be compared." if start else ""
    else:
        verdict, is_worse = judge_change(
            "balanced accuracy", before[_DECIDING], after[_DECIDING], margin, held_out, start
        )
    return Outcome(verdict=verdict, is_worse=is_worse, before=named(before), after=named(after), report=report)
