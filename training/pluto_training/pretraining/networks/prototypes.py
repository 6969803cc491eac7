"""The head of DINO and of iBOT: a token's cosine with each of many learnt prototypes."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pluto_training.pretraining.recipe import Network

_WHITENING = 0.25
"""Full whitening is 0.5, and would raise the weakest directions, which are noise, to the level of the strongest."""


class PrototypeHead(nn.Module):
    def __init__(self, width: int, network: Network) -> None:
        super().__init__()
        widths = [width, *[network.head_width] * (network.head_layers - 1)]
        self.hidden = nn.Sequential(*(nn.Sequential(nn.Linear(*pair), nn.GELU()) for pair in pairwise(widths)))
        self.bottleneck = nn.Linear(widths[-1], network.bottleneck)
        self.prototypes = nn.Parameter(functional.normalize(torch.randn(network.prototypes, network.bottleneck), dim=1))

    def forward(self, tokens: Tensor) -> Tensor:
        points = self.bottleneck(self.hidden(tokens))
        # Temperatures magnify a cosine 25 times, and bfloat16's rounding with it.
        with torch.autocast(tokens.device.type, enabled=False):
            return functional.normalize(points.float(), dim=-1) @ functional.normalize(self.prototypes, dim=1).T

    @torch.no_grad()
    def fit(self, tokens: Tensor) -> None:
        """Start from the main directions of a trained encoder's (N, D) tokens, with tokens as the prototypes.

        Tiles of tissue have very similar tokens. A random head tells them apart too little to teach anything.
        """
        inputs = self.hidden(tokens)
        mean = inputs.mean(dim=0)
        _, spreads, directions = torch.linalg.svd((inputs - mean).cpu(), full_matrices=False)
        variances = spreads.square()
        rows = (directions / (variances[:, None] + 1e-3 * variances.mean() + 1e-12) ** _WHITENING).to(inputs.device)
        rows = rows[: self.bottleneck.out_features]
        weight = self.bottleneck.weight
        weight[: len(rows)] = rows * weight.std() / rows.std()
        self.bottleneck.bias.copy_(-weight @ mean)
        chosen = functional.normalize(self.bottleneck(inputs[: len(self.prototypes)]), dim=1)
        self.prototypes[: len(chosen)] = chosen
