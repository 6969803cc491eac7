"""The teacher: a running average of the student, which says what the student should answer."""

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from pluto_training.pretraining.data.batches import Batch
from pluto_training.pretraining.losses.dino import teacher_targets
from pluto_training.pretraining.losses.ibot import patch_weights

if TYPE_CHECKING:
    from pluto_training.pretraining.networks.student import Student

_CENTRE_MOMENTUM = 0.9


class Targets:
    """A plain class and not a tuple or dataclass, since Fabric would round the tensors in those to bfloat16."""

    def __init__(self, cls: Tensor, shares: dict[str, Tensor], patch_weights: Tensor) -> None:
        self.cls = cls
        """The (views, B, D) class tokens."""
        self.shares = shares
        """Probabilities over prototypes: (views, B, K) for "dino", and (M, K) for "ibot"'s weighted patches."""
        self.patch_weights = patch_weights


class Teacher(nn.Module):
    def __init__(self, student: "Student") -> None:
        super().__init__()
        self.recipe = student.recipe
        self.encoder, self.heads = copy.deepcopy(student.encoder), copy.deepcopy(student.heads)
        shape = len(self.heads), self.recipe.network.prototypes
        self.centres, self.handicaps = nn.Buffer(torch.zeros(shape)), nn.Buffer(torch.zeros(shape))
        # Since the last step: each prototype's summed logits, and its summed shares.
        self.seen = nn.Buffer(torch.zeros(2, *shape), persistent=False)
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
        for row, (name, head) in enumerate(self.heads.items()):
            logits = head(inputs[name])
            shares[name] = teacher_targets(logits, self.centres[row] + self.handicaps[row], temperature)
            self.seen[:, row] += torch.stack([each.flatten(0, -2).sum(dim=0) for each in (logits, shares[name])])
        return Targets(cls, shares, weights)

    @torch.no_grad()
    def follow(self, student: "Student", momentum: float, summed: Callable[[Tensor], Tensor]) -> None:
        """Update the teacher from the student, once a step. `summed` adds a tensor up over all processes."""
        theirs = dict(student.named_parameters())
        for name, parameter in self.named_parameters():
            parameter.lerp_(theirs[name], 1 - momentum)
        logits, shares = summed(self.seen)
        counts = shares.sum(dim=1, keepdim=True)
        is_seen, counts = counts > 0, counts.clamp(min=1)
        self.centres.lerp_(logits / counts, (1 - _CENTRE_MOMENTUM) * is_seen)
        # Centring alone lets a few prototypes take all tiles, and Sinkhorn's balancing needs a large batch.
        self.handicaps.add_(self.recipe.losses.balancing * is_seen * (shares / counts * shares.shape[1] - 1))
