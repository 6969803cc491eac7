"""The name of a run's checkpoint folder. Runs share one only if all that shapes the weights is the same."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from napari_pluto.models.backbone.starting_weights import FINGERPRINT
from napari_pluto.models.cards import file_digest
from pluto_training.instances.recipe import InstanceRecipe
from pluto_training.instances.training_data import Part

_FIRST_SETTINGS: dict[str, Any] = {
    "mpp": True,
    "network": {"blocks", "window", "widths"},
    "schedule": {"steps", "batch_size", "learning_rate", "weight_decay", "validations", "seed"},
    "augmentation": {"stain", "dab", "zoom", "twins", "window_seams"},
}
"""These always count. Other settings count only when changed, so a new setting does not orphan checkpoints."""
_NO_BEARING = ("description", "licence", "watershed", "train", "test", "hold_out", "classes", "backbone")


def run_key(
    recipe: InstanceRecipe,
    parts: Sequence[Part],
    classes: Sequence[str],
    start_from: Path | None,
    backbone: str = FINGERPRINT,
) -> str:
    # Older versions of pydantic warn of a union whose fields are picked, though they write the same text.
    digest = hashlib.sha256(recipe.model_dump_json(include=_FIRST_SETTINGS, warnings=False).encode())
    digest.update(file_digest(start_from).encode() if start_from else b"")
    digest.update(b"" if backbone == FINGERPRINT else backbone.encode())
    others = recipe.model_dump(exclude=_FIRST_SETTINGS | dict.fromkeys(_NO_BEARING, True), exclude_defaults=True)
    changed = {name: value for name, value in others.items() if value != {}}
    if changed or len(classes) > 1:
        digest.update(ascii((changed, tuple(classes))).encode())
    for part in parts:
        digest.update(part.source.model_dump_json(include={"mpp", "weight", "validation"}).encode())
        if part.source.validation is None and part.source.labels == "outlines":
            digest.update(ascii([sample.mpp for sample in part.split.training]).encode())
        for sample in part.split.training + part.split.held_out:
            digest.update(sample.pixels.tobytes())
            if part.source.labels == "outlines":  # A head's outlines vary a little with the machine.
                for labels in (sample.instances, sample.reviewed, sample.classes):
                    digest.update(b"" if labels is None else labels.tobytes())
    return digest.hexdigest()[:12]
