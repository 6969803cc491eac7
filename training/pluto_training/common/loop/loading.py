"""Making batches ahead of the steps that learn from them."""

import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data import DataLoader

MOST_THREADS, MOST_PROCESSES = 4, 16


def usual_workers(device: torch.device) -> int:
    """On a CPU the other cores are better spent on the network."""
    if sys.platform != "linux":
        return 0 if device.type == "cpu" else MOST_THREADS
    return min(1 if device.type == "cpu" else MOST_PROCESSES, len(os.sched_getaffinity(0)) - 1)


def load_ahead(batches: Any, keys: Iterable[Any], workers: int, **options: Any) -> Iterator[Any]:
    """`batches[key]` for each key, in order. `options` are a `DataLoader`'s.

    Where processes cannot fork, the workers are threads: a spawned process would run the user's script again.
    """
    if workers and sys.platform != "linux":
        return _in_threads(batches, keys, workers)
    fork = "fork" if workers else None  # Python 3.14 no longer forks unasked.
    return iter(DataLoader(batches, None, sampler=keys, num_workers=workers, multiprocessing_context=fork, **options))


def _in_threads(batches: Any, keys: Iterable[Any], threads: int) -> Iterator[Any]:
    coming: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(threads, "loader") as pool:
        for key in keys:
            coming.append(pool.submit(batches.__getitem__, key))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from (batch.result() for batch in coming)
