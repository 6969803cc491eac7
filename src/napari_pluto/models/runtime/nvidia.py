"""The NVIDIA cards that the driver reports, whatever torch can see, and the torch that suits them. Free of torch."""

import csv
import os
import subprocess
from dataclasses import dataclass
from functools import cache

_QUERY = "nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv,noheader"
_TIMEOUT_SECONDS = 10
NEWEST_DRIVER_NEEDED = 580
_BUILDS = (("cu130", NEWEST_DRIVER_NEEDED, 7.5), ("cu126", 525, 5.0))
"""torch's CUDA builds, newest first, each with the oldest driver and compute capability that it runs on."""
_LAST_BEFORE_CUDA_13 = 9.0
"""The CUDA 12.6 build has no kernels for cards after this compute capability."""


@dataclass(frozen=True)
class NvidiaCard:
    name: str
    driver: str
    capability: float

    @property
    def build(self) -> str | None:
        """The newest build of torch that runs on this card and driver."""
        major = int(self.driver.split(".")[0])
        builds = _BUILDS if self.capability <= _LAST_BEFORE_CUDA_13 else _BUILDS[:1]
        return next((name for name, driver, least in builds if major >= driver and self.capability >= least), None)

    @property
    def is_too_old(self) -> bool:
        return self.capability < _BUILDS[-1][2]


@cache
def nvidia_cards() -> tuple[NvidiaCard, ...]:
    """Empty if there is no working driver."""
    try:
        answer = subprocess.run(
            _QUERY.split(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
        rows = csv.reader(answer.stdout.strip().splitlines(), skipinitialspace=True)
        return tuple(NvidiaCard(name, driver, float(capability)) for name, driver, capability in rows)
    except (OSError, subprocess.SubprocessError, ValueError):
        return ()


def are_cards_hidden() -> bool:
    """Whether the user, or a scheduler, has told CUDA to show no card."""
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
