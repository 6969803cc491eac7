"""A GPU's speed on pixel arrays, with no slide read and no outline traced. It needs none of the slide libraries.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/gpu_speed.py [--device cuda] [--tiles 64] [--steps 200]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import torch

from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.encoder.encoder import Encoder, load_encoder
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.segmenter import Segmenter, load_segmenter
from napari_pluto.models.runtime.device import choose_device
from napari_pluto.models.runtime.quality import QUALITIES
from pluto_training.common.datasets import image_files, read_pixels
from pluto_training.common.recipe_files import RECIPES_DIR
from pluto_training.instances.recipe import overridden, read_recipe
from pluto_training.instances.run import InstanceRun
from pluto_training.instances.scoring.metrics import instance_scores

DATA = Path(os.environ["PLUTO_DATA"])
CORE, FIELD = 960, 1056
"""The side of a slide's tile, and that with its margins, which are work but add no area."""


def breast_fields(count: int) -> list[np.ndarray]:
    """Mosaics of BRCA-M2C's images, which are at 0.5 microns per pixel."""
    third = FIELD // 3
    images = [read_pixels(path)[:third, :third] for path in image_files(DATA / "cell-types/brca-m2c/train")]
    pieces = np.stack([image for image in images if image.shape[:2] == (third, third)])
    chosen = np.random.default_rng(0).integers(len(pieces), size=(count, 3, 3))
    return [pieces[nine].swapaxes(1, 2).reshape(FIELD, FIELD, 3) for nine in chosen]


def seconds_in_lanes(model: Segmenter | Encoder, work: Callable[[np.ndarray], object], inputs: Sequence) -> float:
    """The median of three rounds, after one that warms up. Results are on the CPU, so no kernel is still running."""
    rounds = []
    with model.lanes(len(inputs)) as lanes:
        for _ in range(4):
            began = time.perf_counter()
            for _ in lanes.pool.map(work, inputs):
                pass
            rounds.append(time.perf_counter() - began)
    return median(rounds[1:])


def outlines(fields: list[np.ndarray], device: str) -> None:
    for quality in QUALITIES:
        segmenter = load_segmenter(find_head("nuclei"), device, quality=quality)
        area_mm2 = len(fields) * (CORE * segmenter.card.mpp * quality.coarsening / 1000) ** 2
        seconds = seconds_in_lanes(segmenter, segmenter.instances, fields)
        found = segmenter.instances(fields[0])
        on_cpu = load_segmenter(find_head("nuclei"), "cpu", quality=quality).instances(fields[0])
        print(
            f"Nuclei, {quality.name}: {seconds / area_mm2:.4f} s/mm²; "
            f"PQ {instance_scores(on_cpu, found)['pq']:.3f} against the CPU's {len(np.unique(on_cpu)) - 1} nuclei"
        )


def embeddings(fields: list[np.ndarray], device: str) -> None:
    tiles = np.concatenate([field[:896, :896].reshape(4, 224, 4, 224, 3).swapaxes(1, 2) for field in fields])
    tiles = tiles.reshape(-1, 224, 224, 3)
    for patch_size in (8, 16, 32):
        encoder = load_encoder(EmbeddingSettings(patch_size=patch_size, tile_size=224), device)
        rate = 4 * len(tiles) / seconds_in_lanes(encoder, encoder.embed, [tiles] * 4)
        print(f"Embeddings of 224 px at patch {patch_size}: {rate:,.0f} a second")


def training(steps: int, device: str) -> None:
    """The second half of a short run is timed, when the loaders have used up their head start."""
    recipe, times = overridden(read_recipe(RECIPES_DIR / "nuclei-base.toml"), steps, None), []
    recipe = recipe.model_copy(update={"schedule": recipe.schedule.model_copy(update={"validations": 1})})
    with tempfile.TemporaryDirectory() as runs:
        InstanceRun(DATA, recipe, None, device).train(Path(runs), lambda step: times.append(time.perf_counter()))
    timed = times[steps // 2 : -1]
    rate = (len(timed) - 1) / (timed[-1] - timed[0])
    print(f"Training: {rate:.1f} steps a second, of {recipe.schedule.batch_size} crops of {recipe.crop} px")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiles", type=int, default=64)
    parser.add_argument("--steps", type=int, default=200, help="0 leaves training out")
    arguments = parser.parse_args()
    chosen = choose_device(arguments.device)
    print(torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else chosen, f"with {os.cpu_count()} cores")
    pictures = breast_fields(arguments.tiles)
    outlines(pictures, arguments.device)
    embeddings(pictures, arguments.device)
    if arguments.steps:
        training(arguments.steps, arguments.device)
