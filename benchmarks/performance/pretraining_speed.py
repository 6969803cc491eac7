"""How much of a pretraining step goes to loading tiles, and what the paper's run would cost at the measured speed.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/pretraining_speed.py [DEVICE]

Tiles come from a real slide and from pictures. Each visit opens its file afresh, as among thousands of slides, and
loading is done between the steps, so none of its time is hidden.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from napari_pluto.models.runtime.device import choose_device
from pluto_training.common.loop.allocator import keep_freed_memory
from pluto_training.pretraining.data.batches import Batches
from pluto_training.pretraining.data.catalogue import write_catalogue
from pluto_training.pretraining.data.finding import find_tissue_files
from pluto_training.pretraining.data.open_files import OpenFiles
from pluto_training.pretraining.data.sampler import Sampler
from pluto_training.pretraining.networks.learner import Learner
from pluto_training.pretraining.plan import Changes, find_recipe, settled_recipe
from pluto_training.pretraining.processes import join_processes

DATA = Path(os.environ["PLUTO_DATA"])
SOURCES = {"slides/CMU-1-Small-Region.svs": None, "cell-types/brca-m2c/train": 0.5}
# torch counts attention on a GPU, but not on a CPU.
CPU_ATTENTION = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: lambda *shapes, **_: sdpa_flop_count(*shapes[:3]),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda *shapes, **_: sdpa_backward_flop_count(*shapes[:4])
    ),
}


def measure(name, tiles, catalogue, device):
    """A tile's seconds of loading and of learning, and its operations, as a mean over the patch sizes."""
    recipe = settled_recipe(find_recipe(Path(name), on_cpu=True), Changes())
    learner = Learner(recipe, join_processes(device, recipe.schedule.precision))
    batches = Batches(sampler := Sampler(catalogue, [1, 1], [*SOURCES.values()], recipe.tiles), recipe)
    batches.make(0, range(32))  # Tissue is found once, and is kept on disk.
    rows = []
    for step, size in enumerate(recipe.views.patch_sizes, start=1):
        with FlopCounterMode(display=False, custom_mapping=CPU_ATTENTION) as counter:
            learner.learn(step, [batches.make(step, range(2), size)], 1)
        began = time.perf_counter()
        for first in range(0, tiles, recipe.tiles.per_visit):
            sampler.files = OpenFiles()
            batches.make(step, range(first, min(tiles, first + recipe.tiles.per_visit)), size)
        loaded = time.perf_counter()
        batch, ready = batches.make(step, range(tiles), size), time.perf_counter()
        learner.learn(step, [batch], 1)
        rows.append([(loaded - began) / tiles, (time.perf_counter() - ready) / tiles, counter.get_total_flops() / 2])
        print(f"{name}, patch {size}: {rows[-1][1]:.2f} s a tile; loading is {rows[-1][0] / sum(rows[-1][:2]):.1%}")
    loading, learning, operations = np.average(rows, axis=0, weights=recipe.views.patch_weights or None)
    run = recipe.schedule.steps * recipe.schedule.batch_size
    print(
        f"{name}: {1 / (loading + learning):.2f} tiles/s; loading is {loading / (loading + learning):.1%} of a step "
        f"({1000 * loading:.0f} ms a tile); {operations / 1e9:.0f} GFLOP a tile. Its {run:,} tiles would take "
        f"{run * (loading + learning) / 3600:,.1f} hours here, and {run * operations:.2g} FLOP.\n"
    )


def main():
    device = choose_device(sys.argv[1] if len(sys.argv) > 1 else "auto")
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        catalogue = Path(folder) / "files.sqlite"
        write_catalogue(catalogue, [find_tissue_files(DATA / source) for source in SOURCES])
        measure("pretrain-cpu", 8, catalogue, device)
        measure("pretrain-paper", 2 if device.type == "cpu" else 32, catalogue, device)


if __name__ == "__main__":
    main()
