"""The processes of a run: this one alone, or those that torchrun or SLURM's srun has started."""

import os
import sys
from functools import partial

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment

from napari_pluto.errors import PlutoError
from napari_pluto.models.runtime.device import has_bfloat16
from pluto_training.common.loop.loading import MOST_PROCESSES, MOST_THREADS
from pluto_training.pretraining.ranks import launched_ranks


def join_processes(device: torch.device, precision: str) -> Fabric:
    """With several processes, each takes the GPU that matches its rank on its node, and `device.index` is ignored."""
    ranks = launched_ranks()
    is_mixed = precision == "bfloat16" or (precision == "auto" and has_bfloat16(device))
    new = partial(Fabric, accelerator=device.type, precision="bf16-mixed" if is_mixed else "32-true")
    if ranks.count == 1:
        # Named, or Fabric would take a SLURM job's other tasks for its own.
        return new(devices=[device.index] if device.type == "cuda" else 1, plugins=LightningEnvironment())
    if device.type == "mps" or (device.type == "cuda" and torch.cuda.device_count() < ranks.on_node):
        raise PlutoError(
            f"Each of a node's {ranks.on_node} processes must see that many CUDA GPUs. "
            "Start fewer, or under SLURM give --gpus-per-node, not --gpus-per-task."
        )
    if "LOCAL_WORLD_SIZE" not in os.environ and "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise PlutoError("SLURM has not said how many tasks each node has. Give it --ntasks-per-node, not --ntasks.")
    cluster = TorchElasticEnvironment() if "LOCAL_WORLD_SIZE" in os.environ else SLURMEnvironment(auto_requeue=False)
    fabric = new(strategy="ddp", devices=ranks.on_node, num_nodes=ranks.count // ranks.on_node, plugins=cluster)
    fabric.launch()
    return fabric


def count_workers(device: torch.device) -> int:
    """How many processes load tiles, or without fork how many threads. On a CPU the network needs all the cores."""
    if device.type == "cpu":
        return 0
    if sys.platform != "linux":
        return MOST_THREADS
    seen, own = len(os.sched_getaffinity(0)), os.environ.get("SLURM_CPUS_PER_TASK")
    # srun may have bound this task to its own share already. torchrun's processes share one task's.
    cores = min(seen, int(own)) if own and "LOCAL_WORLD_SIZE" not in os.environ else seen // launched_ranks().on_node
    return max(1, min(MOST_PROCESSES, cores - 1))


def parts_of_batch(batch_size: int, at_once: int, rank: int, count: int) -> list[range]:
    """One process's share of a batch, cut into parts of at most `at_once` tiles. Every process gets as many parts."""
    if batch_size < 2 * count:  # KoLeo and the signs of collapse compare the tiles of a turn.
        raise PlutoError(f"A batch of {batch_size} gives {count} processes under two tiles each. Raise batch_size.")
    turns = min(-(-batch_size // (count * at_once)), batch_size // (2 * count))
    edges = [batch_size * part // (count * turns) for part in range(rank * turns, (rank + 1) * turns + 1)]
    return [range(edges[turn], edges[turn + 1]) for turn in range(turns)]
