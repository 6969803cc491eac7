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
from distributed import Security

from napari_pluto.errors import PlutoError
from napari_pluto.wording import option

LOOPBACK = "127.0.0.1"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_MAX_FAILED_STARTS = 3
# No memory limit, since dask would pause or kill a worker for torch's memory, which it cannot free.
_OPTIONS = f"--host {LOOPBACK} --nthreads 1 --memory-limit 0 --no-nanny --no-dashboard --death-timeout 60"


def environments_here(wanted: int, device: str) -> list[dict[str, str]]:
    """The environment variables of each worker. Together the workers get the cores that one process would use."""
    import torch

    from napari_pluto.models.runtime.device import find_device, has_kernels, listed_gpus

    # Each worker tries its own GPU. A trial here would take memory on the card, or all of one in exclusive mode.
    name, gpus = device.strip().lower(), [gpu for gpu in listed_gpus() if has_kernels(gpu)]
    if name == "auto":
        name = gpus[0].type if gpus else "cpu"
    elif not any(name in (gpu.type, str(gpu)) for gpu in gpus):
        find_device(name)  # It refuses all but the CPU, and says why.
    cards = [gpu.index for gpu in gpus if gpu.type == "cuda"]
    cores = min(torch.get_num_threads(), CPU_COUNT)
    return worker_environments(wanted, cores, name, cards, os.environ.get("CUDA_VISIBLE_DEVICES"))


def worker_environments(
    wanted: int, cores: int, device: str, cards: Sequence[int], visible: str | None
) -> list[dict[str, str]]:
    """`device` is `cpu`, the name of one GPU, or `cuda` for one worker on each of the `cards`, given by index."""
    if device == "cuda":
        names = [visible.split(",")[card].strip() if visible else str(card) for card in cards]
        own = [{"CUDA_VISIBLE_DEVICES": name} for name in names[:wanted]]
    else:
        own = [{}] * (wanted if device == "cpu" else 1)
    share, spare = divmod(cores, len(own))
    return [
        variables | dict.fromkeys(_THREAD_VARIABLES, str(max(1, share + (index < spare))))
        for index, variables in enumerate(own)
    ]


class LocalWorkers:
    """If this process is killed before it can close the workers, they close when they lose its scheduler."""

    def __init__(
        self, scheduler: str, security: Security, environments: Sequence[Mapping[str, str]], log: Path
    ) -> None:
        self._scheduler, self._environments, self._log = scheduler, environments, log
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._failed_starts = 0
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # Only this user can read the folder. A command line, which all users can read, must not hold the key itself.
        self._certificate, self._key = (Path(self._folder.name, name) for name in ("certificate.pem", "key.pem"))
        own = security.get_tls_config_for_role("worker")
        self._certificate.write_text(own["cert"], encoding="ascii")
        self._key.write_text(own["key"], encoding="ascii")

    def close(self) -> None:
        """Kill the workers at once. A slide's stored tiles and exports are safe from a kill at any moment."""
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()
        self._folder.cleanup()

    def revive(self, joined: int) -> None:
        """Start each worker that is not running. `joined` of them are known to the scheduler."""
        if joined:
            self._failed_starts = 0
        for index, variables in enumerate(self._environments):
            if index not in self._processes or self._processes[index].poll() is not None:
                if self._failed_starts >= _MAX_FAILED_STARTS * len(self._environments):
                    raise PlutoError(f"The workers do not start. See {self._log}, or leave out {option('workers')}.")
                self._failed_starts += 1
                self._processes[index] = self._start(variables)

    def _start(self, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
        # -P keeps the user's scripts in the working folder from shadowing libraries.
        command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", self._scheduler, *_OPTIONS.split()]
        command += ["--protocol", "tls", "--dashboard-address", f"{LOOPBACK}:0", "--local-directory", self._folder.name]
        command += [f"--tls-ca-file={self._certificate}", f"--tls-cert={self._certificate}", f"--tls-key={self._key}"]
        environment = {**os.environ, **variables, "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]"}
        with self._log.open("ab") as log:
            return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
