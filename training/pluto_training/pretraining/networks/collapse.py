"""Noticing that the teacher has stopped telling tiles apart, which the losses do not show."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_pluto.models.cards import Record
from pluto_training.pretraining.networks.teacher import Targets

_MEMORY_STEPS = 20
_LEAST_OF_PEAK = 0.1
_LEAST_SPREAD = 1e-4
_CURE = "Start again with a lower base rate, or with more varied tiles."


def vital_signs(targets: Targets) -> Tensor:
    """The tokens' spread (1 minus their mean cosine), and the mutual information of tiles and prototypes, in nats."""
    points = functional.normalize(targets.cls[0].float(), dim=-1)
    shares = targets.shares.get("dino", points.new_ones(1, 1, 1))[0]
    information = torch.special.entr(shares.mean(dim=0)).sum() - torch.special.entr(shares).sum(dim=1).mean()
    return torch.stack([points.var(dim=0, correction=int(len(points) > 1)).sum(), information])


class Health(Record):
    """Running means of the two signs, and the highest that each has been."""

    steps: int = 0
    means: tuple[float, ...] = (0, 0)
    peaks: tuple[float, ...] = (0, 0)

    def after(self, signs: list[float]) -> "Health":
        weight = 1 / min(self.steps + 1, _MEMORY_STEPS)
        means = tuple(mean + weight * (sign - mean) for mean, sign in zip(self.means, signs, strict=True))
        peaks = tuple(map(max, self.peaks, means)) if self.steps >= _MEMORY_STEPS else means
        return Health(steps=self.steps + 1, means=means, peaks=peaks)

    @property
    def alarm(self) -> str:
        (spread, information), (most_spread, most_information) = self.means, self.peaks
        if self.steps < _MEMORY_STEPS:
            return ""
        if spread < max(_LEAST_SPREAD, _LEAST_OF_PEAK * most_spread):
            return f"Collapse: all tiles get nearly the same embedding. {_CURE}"
        if information < _LEAST_OF_PEAK * most_information:
            return f"Collapse: the teacher gives all tiles nearly the same prototypes. {_CURE}"
        return ""
