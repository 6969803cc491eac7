"""Which of a launcher's processes this is. Free of torch."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1
    on_node: int = 1


def launched_ranks() -> Ranks:
    given = os.environ
    if "LOCAL_WORLD_SIZE" in given:
        return Ranks(int(given["RANK"]), int(given["WORLD_SIZE"]), int(given["LOCAL_WORLD_SIZE"]))
    # A batch script has SLURM_NTASKS too, but only srun starts that many.
    if "SLURM_STEP_NUM_TASKS" in given:
        count = int(given["SLURM_STEP_NUM_TASKS"])
        return Ranks(int(given["SLURM_PROCID"]), count, count // int(given["SLURM_STEP_NUM_NODES"]))
    return Ranks()
