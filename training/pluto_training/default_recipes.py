"""The settings that a run has unless it is told otherwise, as tables that a recipe's own are laid over."""

from functools import reduce
from typing import Any

from napari_pluto.models.cards import Architecture, InstanceKind

Tables = dict[str, Any]

_DETECTOR = {"steps": 1200, "learning_rate": 0.003}
_GLAND_DETECTOR = {"blocks": (3, 6, 9), "window": 192, "margin": 32, "min_area_um2": 400}
_ON_CPU: dict[tuple[InstanceKind, Architecture], Tables] = {
    ("nuclei", "hover"): {"schedule": {"steps": 2000, "batch_size": 16, "learning_rate": 0.004}},
    ("nuclei", "mask-rcnn"): {"schedule": _DETECTOR | {"batch_size": 8}},
    ("nuclei", "mask2former"): {"schedule": _DETECTOR | {"batch_size": 8}},
    ("glands", "hover"): {"mpp": 2.0, "schedule": {"steps": 2000, "batch_size": 4, "learning_rate": 0.004}},
    ("glands", "mask-rcnn"): {
        "mpp": 2.0,
        "network": _GLAND_DETECTOR | {"anchors": (20, 40, 80, 160), "proposals": 60, "sampled_boxes": 32},
        "schedule": _DETECTOR | {"batch_size": 6},
    },
    ("glands", "mask2former"): {
        "mpp": 2.0,
        "network": _GLAND_DETECTOR | {"queries": 40},
        "schedule": _DETECTOR | {"batch_size": 6},
    },
}
"""For a new head."""

_TUNING: dict[tuple[InstanceKind, Architecture], Tables] = {
    ("nuclei", "hover"): {"schedule": {"steps": 400, "learning_rate": 0.0005}},
}
"""Where a trial has found better than the rule in `_gentler`. Each takes two slow cores under five minutes."""


def default_tables(kind: InstanceKind, architecture: Architecture, on_cpu: bool, is_tuning: bool) -> Tables:
    tables = {"kind": kind, "architecture": architecture} | _ON_CPU[kind, architecture]
    if is_tuning:
        tables.pop("watershed", None)
        tables = laid_over(tables, _gentler(tables["schedule"]), _TUNING.get((kind, architecture), {}))
    if not on_cpu:
        steps, batch_size = tables["schedule"]["steps"], tables["schedule"]["batch_size"]
        longer = {"steps": steps * (2 if is_tuning else 5), "batch_size": batch_size * (2 if is_tuning else 4)}
        tables = laid_over(tables, {"schedule": longer})
    return tables


def laid_over(*layers: Tables) -> Tables:
    """Later layers win, setting by setting."""
    return reduce(_merged, layers)


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {name: _merged(under.get(name), value) for name, value in over.items()}
    return over


def _gentler(schedule: Tables) -> Tables:
    """A head that is already trained needs fewer and smaller steps."""
    rate = schedule["learning_rate"] / 4
    return {"schedule": {"steps": 150, "learning_rate": rate, "validations": 3, "keep": "last"}}
