"""Running a cohort's slides on dask.distributed.

Each worker is handed one slide at a time. dask would queue several on it, and blame them all when it dies.
"""

import logging
import math
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, Security, get_worker
from distributed.core import Status as WorkerStatus

from napari_pluto.errors import PlutoError, one_line
from napari_pluto.project.project import Project
from napari_pluto.runner.attempt import attempt
from napari_pluto.runner.events import Advance, Case, Event, Notice, OnEvent, Outcome, Status, Stopped
from napari_pluto.runner.local_workers import LOOPBACK, LocalWorkers, environments_here
from napari_pluto.wording import Interface, interface, option, set_interface

CONNECT_SECONDS = 10
MAX_DEATHS = 3
_POLL_SECONDS = 0.5


def run_on_local_cluster(cases: Sequence[Case], on_event: OnEvent, workers: int) -> None:
    wanted = min(workers, len(cases))
    environments = environments_here(wanted, cases[0].analysis.device)
    if len(environments) < wanted:
        on_event(Notice(f"Starting {len(environments)} of {workers} workers, since each needs a GPU of its own."))
    _prepare(cases)
    # Any user of the machine can reach the loopback, and dask runs whatever code it is sent. Only this run has the key.
    security, log = Security.temporary(), Project(cases[0].out).data / "workers.log"
    with (
        _hushed(),
        dask.config.set({"distributed.scheduler.http.routes": []}),
        LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            security=security,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
        ) as cluster,
        closing(LocalWorkers(cluster.scheduler_address, security, environments, log)) as processes,
        Client(cluster, set_as_default=False) as client,
    ):
        _Dispatcher(client, cases, on_event).run(processes.revive)


def run_on_scheduler(cases: Sequence[Case], on_event: OnEvent, address: str) -> None:
    """However this ends, it stops only this run's slides, and leaves the cluster running."""
    had_workers = True

    def tell_if_none(count: int) -> None:
        nonlocal had_workers
        if had_workers and not count:
            on_event(Notice(f"The scheduler at {address} has no workers yet. Waiting for one; Ctrl-C stops."))
        had_workers = bool(count)

    with _hushed():
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except Exception as error:  # A wrong address, protocol or listener each fail in their own way.
            raise PlutoError(
                f"No dask scheduler answers at {address}. Check that it runs, and give the address that it prints, "
                "such as tcp://HOST:8786."
            ) from error
        with client:
            _prepare(cases)
            _Dispatcher(client, cases, on_event).run(tell_if_none)


def _prepare(cases: Sequence[Case]) -> None:
    for analysis in {case.analysis.key: case.analysis for case in cases}.values():
        analysis.prepare()


@contextmanager
def _hushed() -> Iterator[None]:
    """Silence dask's logs, which give tracebacks for the faults that we report in one line."""
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


@dataclass(frozen=True)
class _Running:
    case: Case
    future: "Future[Outcome]"


class _Dispatcher:
    def __init__(self, client: Client, cases: Sequence[Case], on_event: OnEvent) -> None:
        self._client, self._on_event = client, on_event
        self._waiting = deque(cases)
        self._running: dict[str, _Running] = {}
        self._deaths = Counter[Case]()
        self._topic = f"pluto-{uuid.uuid4().hex}"
        # Filled by dask's threads. None only wakes us.
        self._inbox = SimpleQueue[dict[str, Any] | None]()

    def run(self, on_poll: Callable[[int], None]) -> None:
        """`on_poll` is called with the number of workers, at least twice a second."""
        self._client.subscribe_topic(self._topic, lambda event: self._inbox.put(event[1]))
        while True:
            workers = self._workers()
            for worker in list(self._running):
                self._collect(worker, is_alive=worker in workers)
            if not self._waiting and not self._running:
                return
            on_poll(len(workers))
            for worker in workers:
                if self._waiting and worker not in self._running:
                    self._submit(self._waiting.popleft(), worker)
            with suppress(Empty):
                self._relay(self._inbox.get(timeout=_POLL_SECONDS))
                for _ in range(self._inbox.qsize()):
                    self._relay(self._inbox.get_nowait())

    def _workers(self) -> list[str]:
        try:
            return list(self._client.nthreads())
        except Exception as error:  # By now the client may be reconnecting, closing or closed.
            raise _scheduler_lost() from error

    def _submit(self, case: Case, worker: str) -> None:
        key = f"pluto-slide-{uuid.uuid4().hex}"
        future = self._client.submit(_attempt_on_worker, case, self._topic, interface(), key=key, workers=[worker])
        future.add_done_callback(lambda _: self._inbox.put(None))
        self._running[worker] = _Running(case, future)

    def _collect(self, worker: str, is_alive: bool) -> None:
        running, outcome = self._running[worker], None
        if running.future.cancelled():
            raise _scheduler_lost()
        if is_alive:
            if not running.future.done():
                return
            try:
                outcome = running.future.result(timeout=CONNECT_SECONDS)
            except TimeoutError:  # The worker may have just died with it, which the next poll will show.
                return
            except KilledWorker:
                pass
            except PlutoError:
                raise
            except Exception as error:  # A slide's own faults come as outcomes.
                raise PlutoError(
                    f"The cluster cannot run napari-pluto ({one_line(error)}). "
                    "Give its scheduler and workers the same Python environment as this command."
                ) from error
        del self._running[worker]
        running.future.release()
        # A slide that we did not stop was stopped by its worker's closing.
        self._on_event(outcome if outcome and outcome.status != Status.STOPPED else self._after_death(running.case))

    def _after_death(self, case: Case) -> Event:
        self._deaths[case] += 1
        if self._deaths[case] < MAX_DEATHS:
            self._waiting.appendleft(case)
            return Notice("Its worker died, so it carries on from its stored tiles on another.", case)
        cause = f"Its worker died {MAX_DEATHS} times. Give each worker more memory, or copy the slide again."
        return Outcome(case, Status.FAILED, cause=cause)

    def _relay(self, message: dict[str, Any] | None) -> None:
        # A message may come after its slide's outcome, and is then stale.
        for running in self._running.values():
            if message and message["key"] == running.future.key:
                if "text" in message:
                    self._on_event(Notice(message["text"], running.case))
                else:
                    self._on_event(Advance(running.case, message["title"], message["done"], message["total"]))


def _scheduler_lost() -> PlutoError:
    return PlutoError("The scheduler was lost. Run the command again when it is back: finished tiles are kept.")


def _attempt_on_worker(case: Case, topic: str, worded_for: Interface) -> Outcome:
    set_interface(worded_for)
    if not Project(case.out).exists:
        raise PlutoError(
            f"A worker cannot see {case.out}. Give {option('out')} a folder that the whole cluster shares."
        )
    worker, last_sent = get_worker(), -math.inf
    key = worker.get_current_task()
    state = worker.state.tasks[key]

    def check() -> None:
        # dask cannot stop a running task. It marks it, even when the command that asked for it was killed.
        if state.state == "cancelled" or worker.status in (WorkerStatus.closing, WorkerStatus.closed):
            raise Stopped

    def send(event: Event) -> None:
        nonlocal last_sent
        if isinstance(event, Notice):
            worker.log_event(topic, {"key": key, "text": event.text})
        elif isinstance(event, Advance) and (time.monotonic() - last_sent >= _POLL_SECONDS or not event.done):
            last_sent = time.monotonic()
            worker.log_event(topic, {"key": key, "title": event.title, "done": event.done, "total": event.total})

    try:
        return attempt(case, send, check)
    except Stopped:
        return Outcome(case, Status.STOPPED)
