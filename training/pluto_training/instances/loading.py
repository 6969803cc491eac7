"""Making batches ahead of the steps that learn from them."""

import os
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data import DataLoader

_MOST_PROCESSES, _MOST_THREADS = 16, 4


def load_ahead(batches: Any, steps: range, device: torch.device) -> Iterator[Any]:
    """`batches[step]` for each step, in order. On a CPU the other cores are better spent on the network."""
    if sys.platform != "linux":
        # Processes that cannot be forked would each copy all the data, and run the user's script again.
        return (batches[step] for step in steps) if device.type == "cpu" else _in_threads(batches, steps)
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


def _in_threads(batches: Any, steps: range) -> Iterator[Any]:
    coming: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(_MOST_THREADS, "loader") as pool:
        for step in steps:
            coming.append(pool.submit(batches.__getitem__, step))
            if len(coming) > _MOST_THREADS:
                yield coming.popleft().result()
        yield from (batch.result() for batch in coming)
