"""Working on a few tiles at once, so that one is read while another is in the network and a third is outlined."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Executor, Future
from typing import TypeVar

from napari_pluto.errors import Check

Task = TypeVar("Task")
Result = TypeVar("Result")


def in_lanes(
    work: Callable[[Task, Check], Result], tasks: Iterable[Task], pool: Executor, lanes: int, check: Check
) -> Generator[Result, None, None]:
    """Give the results in order. Only a few tasks are started ahead, to bound memory. Closing this stops them."""
    is_closed = threading.Event()

    def check_all() -> None:
        if is_closed.is_set():
            raise CancelledError
        check()

    def run(task: Task) -> Result:
        check_all()
        return work(task, check_all)

    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(run, task))
            # Enough that no lane idles behind one slow tile.
            if len(pending) > 3 * lanes:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        is_closed.set()
