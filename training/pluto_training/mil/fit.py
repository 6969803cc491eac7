"""Fitting one AdditiveMIL network to bags. It runs for a set number of steps, and looks at no other bags."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError
from napari_pluto.models.weights_file import Weights
from pluto_training.mil.bags import BagFile
from pluto_training.mil.network import AdditiveMil, bag_logits
from pluto_training.mil.recipe import MilRecipe

_PASS_TILES = 4096
"""Small bags share a pass through the network, up to this many tiles."""


def fit_bags(
    bag_file: BagFile,
    labels: Labels,
    rows: Labels,
    recipe: MilRecipe,
    start: Weights | None,
    device: torch.device,
    on_step: Callable[[int, float], None],
) -> Weights:
    """Train on the bags `rows`, which hold every class. `start` gives some or all of the first weights."""
    schedule, random = recipe.schedule, np.random.default_rng(recipe.schedule.seed)
    steps, counts = schedule.steps_for(len(labels)), np.bincount(labels[rows])
    class_weights = torch.tensor(len(rows) / (len(counts) * counts), dtype=torch.float32, device=device)
    torch.manual_seed(schedule.seed)
    network = AdditiveMil(bag_file.width, recipe.hidden, len(counts), schedule.dropout)
    first = dict(zip(("mean", "scale"), bag_file.mean_and_scale(rows), strict=True)) | (start or {})
    network.load_state_dict(
        {name: torch.tensor(first.get(name, own.numpy())) for name, own in network.state_dict().items()}
    )
    optimizer = torch.optim.AdamW(network.to(device).parameters(), weight_decay=schedule.weight_decay)
    order = _epochs(rows, random)

    for step in range(1, steps + 1):
        batch, total = [next(order) for _ in range(schedule.batch_size)], 0.0
        largest = min(schedule.bag_size, max(bag_file.sizes[bag] for bag in batch))
        at_once = max(1, _PASS_TILES // largest)
        for bags in (batch[at : at + at_once] for at in range(0, len(batch), at_once)):
            features, is_tile = _padded([bag_file.draw(bag, schedule.bag_size, random) for bag in bags], device)
            truth = torch.tensor(labels[bags], device=device)
            attention, evidence = network(features, is_tile)
            # Attention soon settles on a few tiles. The even loss trains the rest, which a heatmap also shows.
            even = is_tile / is_tile.sum(-1, keepdim=True)
            attended_loss, even_loss = (
                cross_entropy(bag_logits(shares, evidence), truth, class_weights, reduction="sum") / len(batch)
                for shares in (attention, even)
            )
            loss = attended_loss.lerp(even_loss, schedule.even_attention)
            loss.backward()
            total += loss.item()
        if not np.isfinite(total):
            raise PlutoError(f"Training diverged at step {step}. Lower the recipe's learning_rate.")
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        # After a short warm-up the rate decays linearly, so the last step is the best and none need be chosen.
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * min(20 * step / steps, 1 - (step - 1) / steps)
        optimizer.step()
        optimizer.zero_grad()
        on_step(step, total)
    return {name: value.cpu().numpy() for name, value in network.state_dict().items()}


def _epochs(rows: Labels, random: np.random.Generator) -> Iterator[int]:
    while True:
        yield from random.permutation(rows).tolist()


def _padded(bags: list[Floats], device: torch.device) -> tuple[Tensor, Tensor]:
    features = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(bag) for bag in bags], batch_first=True)
    is_tile = torch.arange(features.shape[1]) < torch.tensor([len(bag) for bag in bags])[:, None]
    return features.to(device).float(), is_tile.to(device)
