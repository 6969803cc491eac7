"""The teacher: a running average of the student, which says what the student should answer."""

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from pluto_training.pretraining.batches import Batch
from pluto_training.pretraining.dino import teacher_targets
from pluto_training.pretraining.ibot import patch_weights

if TYPE_CHECKING:
    from pluto_training.pretraining.student import Student

_CENTRE_MOMENTUM = 0.9


class Targets(NamedTuple):
    cls: Tensor
    """The (views, B, D) class tokens."""
    shares: dict[str, Tensor]
    """Of each prototype: (views, B, K) for "dino", and (M, K) for the patches of "ibot" that have a weight."""
    patch_weights: Tensor


class Teacher(nn.Module):
    def __init__(self, student: "Student") -> None:
        super().__init__()
        self.recipe = student.recipe
        self.encoder, self.heads = copy.deepcopy(student.encoder), copy.deepcopy(student.heads)
        self.centres = nn.Buffer(torch.zeros(len(self.heads), self.recipe.network.prototypes))
        # Each head's sums of logits since the last step, and then their count.
        self.seen = nn.Buffer(torch.zeros(len(self.heads), self.recipe.network.prototypes + 1), persistent=False)
        self.requires_grad_(False).eval()

    @torch.no_grad()
    def tokens(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The class tokens, and the patch tokens in the order of the student's."""
        views = (batch.plain if self.recipe.views.teacher == "plain" else batch.global_views).flatten(0, 1)
        is_mirrored = batch.turns >= 4
        views = (views.flip(2) if is_mirrored else views).rot90(batch.turns, (1, 2))
        cls, patches = self.encoder(self.encoder.patches(views, batch.patch_size))
        patches = patches.unflatten(1, (math.isqrt(patches.shape[1]), -1)).rot90(-batch.turns, (1, 2))
        patches = patches.flip(2) if is_mirrored else patches
        return cls.unflatten(0, batch.global_views.shape[:2]), patches.flatten(1, 2)

    @torch.no_grad()
    def forward(self, batch: Batch, temperature: float) -> Targets:
        cls, patches = self.tokens(batch)
        weights = patch_weights(batch.hidden.flatten(0, 1), self.recipe.losses.ibot_visible)
        inputs, shares = {"dino": cls, "ibot": patches[weights > 0]}, {}
        for (name, head), centre, seen in zip(self.heads.items(), self.centres, self.seen, strict=True):
            logits = head(inputs[name])
            shares[name] = teacher_targets(logits, centre, temperature)
            seen[:-1] += logits.flatten(0, -2).sum(dim=0)
            seen[-1] += logits.shape[:-1].numel()
        return Targets(cls, shares, weights)

    @torch.no_grad()
    def follow(self, student: "Student", momentum: float, summed: Callable[[Tensor], Tensor]) -> None:
        """Once a step. `summed` adds a tensor up over all processes."""
        theirs = dict(student.named_parameters())
        for name, parameter in self.named_parameters():
            parameter.lerp_(theirs[name], 1 - momentum)
        sums, counts = summed(self.seen).tensor_split([-1], dim=1)
        self.centres.lerp_(sums / counts.clamp(min=1), (1 - _CENTRE_MOMENTUM) * (counts > 0))
        self.seen.zero_()
