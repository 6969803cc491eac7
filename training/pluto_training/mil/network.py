"""AdditiveMIL for training: the twin of `napari_pluto.models.heads.additive_mil`, whose arrays are this one's state."""

import torch
from torch import Tensor, nn


class AdditiveMil(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, hidden: int, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.dropout = nn.Dropout(dropout)
        self.project = nn.Linear(width, hidden)
        self.attend_hidden = nn.Linear(hidden, hidden)
        self.attend = nn.Linear(hidden, 1, bias=False)
        # Biases in g would be added once for each tile, so that the logits would depend on the size of the bag.
        self.score_hidden = nn.Linear(hidden, hidden, bias=False)
        self.score = nn.Linear(hidden, classes, bias=False)
        nn.init.zeros_(self.attend.weight)  # Every tile starts with the same attention.

    def forward(self, features: Tensor, is_tile: Tensor) -> tuple[Tensor, Tensor]:
        """The attention a (B, N) and the evidence g(h) (B, N, C) of bags (B, N, D), padded where not `is_tile`."""
        hidden = self.dropout(self.project((features - self.mean) / self.scale).relu())
        salience = self.attend(self.attend_hidden(hidden).tanh()).squeeze(-1)
        return salience.masked_fill(~is_tile, -torch.inf).softmax(-1), self.score(self.score_hidden(hidden).relu())


def bag_logits(attention: Tensor, evidence: Tensor) -> Tensor:
    """The sum of g(a h), which without biases is a g(h)."""
    return (attention.unsqueeze(-1) * evidence).sum(-2)
