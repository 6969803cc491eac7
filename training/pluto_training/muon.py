"""Muon (Jordan et al., 2024): momentum whose update is orthogonalised, which small heads learn fast from.

torch's own takes no convolution kernels, and works in bfloat16, which many CPUs only emulate.
"""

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
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                velocity = self.state[parameter].setdefault("velocity", torch.zeros_like(parameter))
                velocity.lerp_(parameter.grad, 1 - _MOMENTUM)
                update = _orthogonalise(parameter.grad.lerp(velocity, _MOMENTUM).flatten(1))
                # At this scale an update is as large as AdamW's, so the two share a learning rate.
                scale = 0.2 * max(update.shape) ** 0.5
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.add_(update.reshape(parameter.shape), alpha=-group["lr"] * scale)


def _orthogonalise(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
