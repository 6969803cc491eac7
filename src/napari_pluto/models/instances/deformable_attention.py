"""Multi-scale deformable attention (Zhu et al., 2021) by `grid_sample`, so there is nothing to compile."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

HEADS = 4
POINTS = 4


class DeformableAttention(nn.Module):
    """Each cell of a grid of queries reads a few points of each of some maps, at offsets that it chooses."""

    def __init__(self, query_width: int, map_width: int, width: int, levels: int) -> None:
        super().__init__()
        self.offsets = nn.Linear(query_width, HEADS * levels * POINTS * 2)
        self.weights = nn.Linear(query_width, HEADS * levels * POINTS)
        self.values = nn.Linear(map_width, width)
        self.output = nn.Linear(width, query_width)
        # At first each head looks evenly along a direction of its own.
        angles = torch.arange(HEADS) * (2 * math.pi / HEADS)
        rays = torch.stack([angles.cos(), angles.sin()], dim=1)[:, None, None] * torch.arange(POINTS)[:, None]
        self.offsets.bias = nn.Parameter(rays.expand(-1, levels, -1, -1).flatten().clone())
        for start in (self.offsets.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(start)

    def forward(self, queries: Tensor, maps: Sequence[Tensor]) -> Tensor:
        """Queries are (B, rows, columns, C), as is the result. So are the maps, which cover the same image."""
        rows, columns = queries.shape[1:3]
        flat = queries.flatten(1, 2)
        offsets = self.offsets(flat).float().unflatten(2, (HEADS, len(maps), POINTS, 2))
        weights = self.weights(flat).float().unflatten(2, (HEADS, -1)).softmax(dim=3).view(offsets.shape[:-1])
        down, across = ((torch.arange(count, device=flat.device) + 0.5) / count for count in (rows, columns))
        centres = torch.cartesian_prod(down, across).flip(1)
        read = sample_maps([self.values(each).float() for each in maps], centres, offsets, weights)
        return self.output(read).unflatten(1, (rows, columns))


def sample_maps(maps: Sequence[Tensor], centres: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """(B, Q, C): for each head's share of the channels, a weighted sum of bilinear samples. Outside a map is zero.

    Maps are (B, rows, columns, C). Centres are (Q, 2), x and y from 0 to 1. Offsets are (B, Q, heads, maps, points, 2)
    in each map's own cells, and weights are (B, Q, heads, maps, points).
    """
    batch, _, heads = weights.shape[:3]
    sums = []
    for level, values in enumerate(maps):
        places = centres[:, None, None] + offsets[:, :, :, level] / centres.new_tensor(values.shape[2:0:-1])
        by_head = values.unflatten(3, (heads, -1)).permute(0, 3, 4, 1, 2).flatten(0, 1)
        grid = (2 * places - 1).permute(0, 2, 3, 1, 4).flatten(0, 1)
        samples = functional.grid_sample(by_head, grid, align_corners=False)  # (B × heads, C / heads, points, Q)
        sums.append((samples * weights[:, :, :, level].permute(0, 2, 3, 1).flatten(0, 1)[:, None]).sum(dim=2))
    return torch.stack(sums).sum(dim=0).unflatten(0, (batch, heads)).flatten(1, 2).mT
