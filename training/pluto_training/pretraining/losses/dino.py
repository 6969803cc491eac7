"""DINO: from any view of a tile, the student names the prototypes that the teacher chose from a global one."""

import torch
from torch import Tensor


def teacher_targets(logits: Tensor, centre: Tensor, temperature: float) -> Tensor:
    """Centring stops one prototype from taking every tile, and a low temperature stops uniform targets."""
    return ((logits.float() - centre) / temperature).softmax(dim=-1)


def dino_loss(logits: Tensor, targets: Tensor, temperature: float, skips_own_view: bool = True) -> Tensor:
    """The mean cross-entropy over pairs of views. Both are (views, B, K), with the global views first."""
    logs = (logits.float() / temperature).log_softmax(dim=-1)
    pairs = -torch.einsum("tbk,sbk->ts", targets, logs) / logits.shape[1]
    is_own = torch.eye(*pairs.shape, dtype=torch.bool, device=pairs.device)
    return pairs[~is_own].mean() if skips_own_view else pairs.mean()
