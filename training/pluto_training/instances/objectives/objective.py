"""What an architecture gives the instance trainer: its own batches and losses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from torch import Tensor, nn

from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.instances.card import HeadCard
from pluto_training.common.datasets import Sample
from pluto_training.instances.recipe import InstanceRecipe

Sources = Sequence[tuple[float, Sequence[Sample]]]
"""Each source's share of the crops, and its samples."""


@dataclass(frozen=True)
class Objective:
    batches: Any
    """`batches[step]` is a nest of tensors, and always the same one."""
    losses: Callable[[nn.Module, Any], dict[str, Tensor]]
    """The terms to add up, from the head and a batch. Only reviewed pixels count in them."""


def objective_for(
    head: nn.Module, backbone: Backbone, card: HeadCard, sources: Sources, recipe: InstanceRecipe
) -> Objective:
    """Imported when needed, since the detectors' libraries are slow to import, and one is an extra."""
    name = "hover.objective" if card.architecture == "hover" else "detector"
    return import_module(f"{__package__}.{name}").objective(head, backbone, card, sources, recipe)
