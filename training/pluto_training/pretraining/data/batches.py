"""What a step trains on. A tile depends only on the seed, the step and its place in the batch.

So a resumed run sees what it would have seen, and any number of devices see together what one would.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.random import Generator, default_rng
from torch import Tensor

from napari_pluto.arrays import Pixels
from pluto_training.pretraining.data.masks import ibot_mask, mae_kept
from pluto_training.pretraining.data.views import cut_view, restain
from pluto_training.pretraining.recipe import PretrainRecipe


class TileSource(Protocol):
    def __call__(self, visit: Generator, random: Generator, faults: list[str]) -> Pixels:
        """Draw a tile. `visit` picks its slide and `random` the rest. Read errors are added to `faults`."""


class Batch(NamedTuple):
    """Views are (views, B, S, S, 3) bytes."""

    patch_size: int
    turns: int
    """The quarter turns that the teacher's views are given. From 4 on, they are mirrored first."""
    plain: Tensor
    """The global views before restaining, if the teacher sees those."""
    global_views: Tensor
    local_views: Tensor
    hidden: Tensor
    """iBOT's (views, B, N) masks."""
    kept: Tensor
    """The (B, M) patches of the first global view that MAE shows."""
    faults: list[str]


@dataclass(frozen=True)
class Batches:
    source: TileSource
    recipe: PretrainRecipe

    def __getitem__(self, part: tuple[int, range]) -> Batch | Exception:
        """An error is returned, since the loader would wrap a raised one, and its workers would stay alive."""
        try:
            return self.make(*part)
        except Exception as error:
            return error

    def make(self, step: int, places: range, patch_size: int | None = None) -> Batch:
        views, seed, per_visit = self.recipe.views, self.recipe.schedule.seed, self.recipe.tiles.per_visit
        random = default_rng([seed, step, 0])
        weights = np.array(views.patch_weights or [1] * len(views.patch_sizes))
        patch_size = patch_size or int(random.choice(views.patch_sizes, p=weights / weights.sum()))
        faults: list[str] = []
        samples = []
        for place in places:
            own = default_rng([seed, step, 1, place])
            tile = self.source(default_rng([seed, step, 2, place // per_visit]), own, faults)
            samples.append(self._sample(tile, patch_size, own))
        *by_view, kept = (torch.from_numpy(np.stack(each)) for each in zip(*samples, strict=True))
        plain, global_views, local_views, hidden = (each.transpose(0, 1).contiguous() for each in by_view)
        turns = int(random.integers(8)) if views.teacher == "plain" else 0
        return Batch(patch_size, turns, plain, global_views, local_views, hidden, kept, faults)

    def _sample(self, tile: Pixels, patch_size: int, random: Generator) -> list[np.ndarray]:
        views, losses = self.recipe.views, self.recipe.losses
        plain = [cut_view(tile, views.global_size, patch_size, views, random) for _ in range(views.global_count)]
        small = [cut_view(tile, views.local_size, patch_size, views, random) for _ in range(views.local_count)]
        stained = [np.array([restain(view, views.stain, random) for view in each], np.uint8) for each in (plain, small)]
        grid = len(plain[0]) // patch_size
        hidden = np.array([ibot_mask(grid, losses, random) for _ in plain])
        for_teacher = np.array(plain if views.teacher == "plain" else [], np.uint8)
        return [for_teacher, *stained, hidden, mae_kept(grid, losses, random)]
