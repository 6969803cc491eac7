"""The worker processes of a local cluster, and each one's share of the cores and GPUs.

They are started here and not by dask's nanny, whose workers print to our terminal, all start with one environment,
and get an allocator setting that returns every tensor's memory to the system.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from dask.system import CPU_COUNT

from napari_pluto.errors import PlutoError

LOOPBACK = "127.0.0.1"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_MAX_FAILED_STARTS = 3
# No memory limit, since dask would pause or kill a worker for torch's memory, which it cannot free.
_OPTIONS = f"--host {LOOPBACK} --nthreads 1 --memory-limit 0 --no-nanny --no-dashboard --death-timeout 60"


def environments_here(wanted: int, device: str) -> list[dict[str, str]]:
    """Together the workers get the cores that one process would use."""
    import torch

    from napari_pluto.models.runtime.device import choose_device

    chosen = choose_device(device)
    name = chosen.type if device.lower() == "auto" else device.lower()
    cores = min(torch.get_num_threads(), CPU_COUNT)
    return worker_environments(wanted, cores, name, torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES"))


def worker_environments(wanted: int, cores: int, device: str, gpus: int, visible: str | None) -> list[dict[str, str]]:
    """The variables of each worker. `device` is `cpu`, `cuda` for any of the `gpus`, or the name of one GPU."""
    if device == "cuda":
        names = visible.split(",") if visible else map(str, range(gpus))
        own = [{"CUDA_VISIBLE_DEVICES": name.strip()} for name in names][: min(wanted, gpus)]
    else:
        own = [{}] * (wanted if device == "cpu" else 1)
    share, spare = divmod(cores, len(own))
    return [
        variables | dict.fromkeys(_THREAD_VARIABLES, str(max(1, share + (index < spare))))
        for index, variables in enumerate(own)
    ]


class LocalWorkers:
    """If this process is killed before it can close them, they close on losing its scheduler."""

    def __init__(self, scheduler: str, environments: Sequence[Mapping[str, str]], log: Path) -> None:
        self._scheduler, self._environments, self._log = scheduler, environments, log
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._starts_in_vain = 0
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

    def close(self) -> None:
        """At once, since a slide's stored tiles and exports are safe from a kill at any moment."""
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()
        self._folder.cleanup()

    def revive(self, joined: int) -> None:
        """Start each worker that is not running. `joined` of them are known to the scheduler."""
        if joined:
            self._starts_in_vain = 0
        for index, variables in enumerate(self._environments):
            if index not in self._processes or self._processes[index].poll() is not None:
                if self._starts_in_vain >= _MAX_FAILED_STARTS * len(self._environments):
                    raise PlutoError(f"The workers do not start. See {self._log}, or leave out --workers.")
                self._starts_in_vain += 1
                self._processes[index] = self._start(variables)

    def _start(self, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
        # -P keeps the user's scripts in the working folder from shadowing libraries.
        command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", self._scheduler, *_OPTIONS.split()]
        command += ["--dashboard-address", f"{LOOPBACK}:0", "--local-directory", self._folder.name]
        environment = {**os.environ, **variables, "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]"}
        with self._log.open("ab") as log:
            return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
