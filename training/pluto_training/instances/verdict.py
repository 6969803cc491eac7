"""Saying plainly how a new head did on what it was not trained on. Free of torch."""

from collections.abc import Mapping

from napari_pluto.kinds import OBJECT_KINDS
from pluto_training.instances.training_data import TrainingData
from pluto_training.jobs.kind import Outcome
from pluto_training.jobs.verdict import UNSCORED, judge_change

_NAMES = {"pq": "PQ", "f1": "F1", "dice": "Dice", "aji": "AJI", "mpq": "PQ by class"}
_ENOUGH_OBJECTS = 100
"""The held-out objects also choose the step and the thresholds, and fewer than this are too easily flattered."""


def named(scores: Mapping[str, float]) -> dict[str, float]:
    return {shown: scores[name] for name, shown in _NAMES.items() if name in scores}


def deciding_score(before: Mapping[str, float], kind: str) -> str:
    """PQ would reward the old head for agreeing with its own outlines; F1 asks only that each object be found."""
    return "f1" if before.get("sq", 0) > OBJECT_KINDS[kind].own_outlines_iou else "pq"


def judge(
    before: Mapping[str, float],
    after: Mapping[str, float],
    margin: float,
    data: TrainingData,
    objects: int,
    kind: str,
    start: str,
) -> Outcome:
    """The scores are of `objects` held-out objects. `start` names the head that training started from, if any."""
    if not after:
        return Outcome(verdict=UNSCORED)
    where = f"{objects:,} held-out {kind} ({data.about_held_out})"
    sentences, is_worse = [f"The new head's PQ is {after['pq']:.3f} on {where}."], False
    if before:
        by = deciding_score(before, kind)
        change, is_worse = judge_change(
            _NAMES[by], before[by], after[by], margin, where, start, objects < _ENOUGH_OBJECTS
        )
        sentences = [change]
        if by == "f1":
            sentences.append("Their outlines are very like the old head's own, which favours its PQ, so F1 decides.")
    if "mpq" in after:
        was = f"went from {before['mpq']:.3f} to" if "mpq" in before else "is"
        sentences.append(f"Counting a wrong class as a miss, PQ {was} {after['mpq']:.3f}.")
    if data.already_learnt:
        sentences.append(f"{start} was trained on {data.already_learnt} of the held-out images, which flatters both.")
    if objects < _ENOUGH_OBJECTS and not before:
        sentences.append(f"That is too few {kind} for more than a rough score.")
    if is_worse:
        sentences.append(f"Keep {start}, or review more regions and train again.")
    return Outcome(verdict=" ".join(sentences), is_worse=is_worse, before=named(before), after=named(after))
