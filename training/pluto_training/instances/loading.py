"""Making batches ahead of the steps that learn from them."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from pluto_training.common.loading import load_in_threads

_MOST_PROCESSES = 16


def load_ahead(batches: Any, steps: range, device: torch.device) -> Iterator[Any]:
    """`batches[step]` for each step, in order. On a CPU the other cores are better spent on the network."""
    if sys.platform != "linux":
        return (batches[step] for step in steps) if device.type == "cpu" else load_in_threads(batches, steps)
    workers = min(1 if device.type == "cpu" else _MOST_PROCESSES, len(os.sched_getaffinity(0)) - 1)
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork" if workers else None,  # Python 3.14 no longer forks unasked.
    )
    return iter(loader)
