"""iBOT: at a hidden patch, the student names the prototypes that the teacher chose on seeing it."""

from torch import Tensor


def patch_weights(hidden: Tensor, visible_weight: float = 0.0) -> Tensor:
    """Each patch's weight in the loss, from a (B, N) mask. Views count equally, however much of each is hidden."""
    masked, visible = (part / part.sum(dim=1, keepdim=True).clamp(min=1) for part in (hidden, ~hidden))
    return (masked + visible_weight * visible) / len(hidden)


def ibot_loss(logits: Tensor, targets: Tensor, weights: Tensor, temperature: float) -> Tensor:
    """`logits` and `targets` are (M, K), and `weights` (M,), for the patches whose weight is not 0."""
    return -((targets * (logits.float() / temperature).log_softmax(dim=-1)).sum(dim=-1) * weights).sum()
