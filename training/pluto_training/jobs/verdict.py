"""Summing up in a sentence how a new classifier scored on held-out data."""

from collections.abc import Mapping

from pluto_training.common.scores import named
from pluto_training.jobs.kind import Outcome

_DECIDING = "balanced_accuracy"


def compared(before: float, after: float, no_difference: float = 0.005) -> tuple[str, bool]:
    """The words for a change in a score, such as "better than", and whether it is for the worse."""
    gain = after - before
    is_worse = gain <= -no_difference
    return "worse than" if is_worse else "better than" if gain >= no_difference else "no better than", is_worse


def judge_classifier(
    before: Mapping[str, float], after: Mapping[str, float], held_out: str, start: str, report: str = ""
) -> Outcome:
    """`held_out` is such as "12 held-out slides". `start` names the head that training started from, if any."""
    is_worse = False
    if not after:
        verdict = "Nothing was held out, so the new head has no score."
    elif not before:
        verdict = f"The new head's balanced accuracy is {after[_DECIDING]:.3f} on {held_out}."
        verdict += f" {start} lacks some of these classes, so the two cannot be compared." if start else ""
    else:
        how, is_worse = compared(before[_DECIDING], after[_DECIDING])
        verdict = (
            f"The new head is {how} {start}: balanced accuracy went from {before[_DECIDING]:.3f} to "
            f"{after[_DECIDING]:.3f} on {held_out}."
        )
    return Outcome(verdict=verdict, is_worse=is_worse, before=named(before), after=named(after), report=report)
