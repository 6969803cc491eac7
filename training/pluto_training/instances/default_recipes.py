"""The settings that a run has unless it is told otherwise, as tables that a recipe's own are laid over."""

from napari_pluto.models.instances.card import Architecture, InstanceKind
from pluto_training.common.recipe_files import Tables, laid_over

_DETECTOR = {"steps": 1200, "learning_rate": 0.003}
_GLAND_CROPS = {"dab": 0, "stain": 0.7, "crowding": 0}
_GLAND_WINDOWS = {"blocks": (4, 8), "window": 128, "margin": 32, "min_area_um2": 600}
_GLAND_BOXES = {"anchors": (16, 32, 64, 128), "proposals": 60, "sampled_boxes": 32}
_GLAND_DETECTOR = {"mpp": 2.5, "crop": 160, "schedule": _DETECTOR | {"batch_size": 4}, "augmentation": _GLAND_CROPS}
_ON_CPU: dict[tuple[InstanceKind, Architecture], Tables] = {
    ("nuclei", "hover"): {"schedule": {"steps": 2000, "batch_size": 16, "learning_rate": 0.004}},
    ("nuclei", "mask-rcnn"): {"schedule": _DETECTOR | {"batch_size": 8}},
    ("nuclei", "mask2former"): {"schedule": _DETECTOR | {"batch_size": 8}},
    ("glands", "hover"): {
        "mpp": 1.5,
        "network": {"blocks": (4, 8), "window": 192, "stride": 2, "context": 3, "rim_um": 20, "orientations": 4},
        "watershed": {"peak": 0.5, "prominence": 0.6, "min_area_um2": 600},
        "schedule": {"steps": 1200, "batch_size": 6, "learning_rate": 0.004, "weight_decay": 0.1},
        "augmentation": _GLAND_CROPS | {"reuse": 3},
    },
    ("glands", "mask-rcnn"): _GLAND_DETECTOR
    | {"network": _GLAND_WINDOWS | _GLAND_BOXES | {"min_score": 0.25, "mask_threshold": 0.35, "min_unhidden": 0.3}},
    ("glands", "mask2former"): _GLAND_DETECTOR | {"network": _GLAND_WINDOWS | {"queries": 40, "points": 1024}},
}
"""For a new head."""

_TUNING: dict[tuple[InstanceKind, Architecture], Tables] = {
    ("nuclei", "hover"): {
        "schedule": {"steps": 360, "batch_size": 8, "learning_rate": 0.0015, "validations": 3, "anchor": 0.3},
        "augmentation": {"stain": 0.6, "dab": 0.05, "twins": 0},
    },
    ("glands", "hover"): {"schedule": {"steps": 240}},
}
"""Over the rule in `_gentler`. Those for nuclei take two slow cores under five minutes."""


def default_tables(kind: InstanceKind, architecture: Architecture, on_cpu: bool, is_tuning: bool) -> Tables:
    tables: Tables = {"kind": kind, "architecture": architecture} | _ON_CPU[kind, architecture]
    if is_tuning:
        tables = laid_over(tables, _gentler(tables["schedule"]), _TUNING.get((kind, architecture), {}))
    if not on_cpu:
        steps, batch_size = tables["schedule"]["steps"], tables["schedule"]["batch_size"]
        longer = {"steps": steps * (2 if is_tuning else 5), "batch_size": batch_size * (2 if is_tuning else 4)}
        tables = laid_over(tables, {"schedule": longer})
    return tables


def _gentler(schedule: Tables) -> Tables:
    """A head that is already trained needs fewer and smaller steps."""
    rate = schedule["learning_rate"] / 4
    return {"schedule": {"steps": 150, "learning_rate": rate, "validations": 3}}
