"""A linear probe on labelled tiles. Losses go on falling while a backbone gets worse, so this picks the one to keep."""

import numpy as np
import torch

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.models.heads.classifier import linear_probabilities
from napari_pluto.models.heads.linear_fit import fit_linear
from napari_pluto.models.runtime.device import tiles_at_once
from napari_pluto.progress import SILENT, Progress
from pluto_training.common.scores import class_scores
from pluto_training.pretraining.networks.flexible_vit import FlexibleVit
from pluto_training.pretraining.probe_tiles import ProbeTiles


def run_probe(
    encoder: FlexibleVit, tiles: ProbeTiles, patch_size: int, progress: Progress = SILENT
) -> dict[str, float]:
    features, held_out = embed(encoder, tiles.pixels, patch_size, progress), tiles.is_held_out
    fitted = fit_linear(features[~held_out], tiles.labels[~held_out], int(tiles.labels.max()) + 1)
    return class_scores(tiles.labels[held_out], linear_probabilities(fitted, features[held_out]))


@torch.no_grad()
def embed(encoder: FlexibleVit, pixels: Pixels, patch_size: int, progress: Progress = SILENT) -> Floats:
    """The class token joined to the mean patch token, as `embed` gives by default."""
    device = encoder.mean.device
    count = tiles_at_once(device, (pixels.shape[1] // patch_size) ** 2)
    found = []
    for done in range(0, len(pixels), count):
        progress.stage("Running the probe", done, len(pixels))
        cls, patches = encoder(encoder.patches(torch.tensor(pixels[done : done + count], device=device), patch_size))
        found.append(torch.cat([cls.float(), patches.float().mean(dim=1)], dim=1).cpu().numpy())
    return np.concatenate(found)
