"""The names under which a classifier's scores are shown."""

from collections.abc import Mapping

METRIC_NAMES = {"f1": "F1", "auroc": "AUROC", "balanced_accuracy": "Balanced accuracy"}


def named(scores: Mapping[str, float]) -> dict[str, float]:
    return {METRIC_NAMES[name]: scores[name] for name in reversed(METRIC_NAMES) if name in scores}
