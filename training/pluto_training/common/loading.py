"""Making batches ahead in threads, on systems that cannot fork. A spawned process would run the user's script again."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

MOST_THREADS = 4


def load_in_threads(batches: Any, keys: Iterable[Any], threads: int = MOST_THREADS) -> Iterator[Any]:
    """`batches[key]` for each key, in order."""
    coming: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(threads, "loader") as pool:
        for key in keys:
            coming.append(pool.submit(batches.__getitem__, key))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from (batch.result() for batch in coming)
