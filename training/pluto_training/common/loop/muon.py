"""Muon (Jordan et al., 2024): momentum whose update is orthogonalised, which small heads learn fast from.

torch's own takes no convolution kernels, and works in bfloat16, which many CPUs only emulate.
"""

from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: ParamsT, lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            # Layers of one shape go together, since a GPU spends longer on starting these kernels than in them.
            for alike in by_shape.values():
                updates = _orthogonalise(torch.stack([self._direction(parameter) for parameter in alike]).flatten(2))
                # At this scale an update is as large as AdamW's, so the two share a learning rate.
                scale = 0.2 * max(updates.shape[1:]) ** 0.5
                for parameter, update in zip(alike, updates, strict=True):
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.add_(update.reshape(parameter.shape), alpha=-group["lr"] * scale)

    def _direction(self, parameter: Tensor) -> Tensor:
        """The gradient with Nesterov's momentum, which this call moves on."""
        state, gradient = self.state[parameter], parameter.grad
        assert gradient is not None
        if "velocity" not in state:
            state["velocity"] = torch.zeros_like(parameter)
        return gradient.lerp(state["velocity"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Each of (N, rows, columns)."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices.bmm(matrices.mT)
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
