"""KoLeo: each tile's class token moves away from its nearest neighbour in the batch."""

import torch
from torch import Tensor
from torch.nn import functional

_EPSILON = 1e-8


def koleo_loss(tokens: Tensor) -> Tensor:
    """The loss for (B, D) tokens, which must come from B different tiles."""
    if len(tokens) < 2:
        return tokens.float().sum() * 0
    points = functional.normalize(tokens.float(), dim=-1)
    with torch.no_grad():
        nearest = (points @ points.T).fill_diagonal_(-2).argmax(dim=1)
    return -((points - points[nearest]).norm(dim=-1) + _EPSILON).log().mean()
