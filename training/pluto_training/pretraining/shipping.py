"""Writes a pretrained backbone as a small difference from the starting weights, as the package ships it.

python -m pluto_training.pretraining.shipping RUN/backbone.safetensors OUT.safetensors
"""

import sys
from pathlib import Path

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.checkpoint import read_checkpoint
from napari_pluto.models.backbone.difference import difference
from napari_pluto.models.backbone.files import DIFFERENCE_KEY, find_files, write_backbone
from napari_pluto.models.backbone.starting_weights import REPOSITORY


def write_difference(backbone: Path, out: Path) -> None:
    weights, start = (
        {name: tensor.numpy() for name, tensor in read_checkpoint(each).weights.items()}
        for each in (str(backbone), REPOSITORY)
    )
    if {name: each.shape for name, each in weights.items()} != {name: each.shape for name, each in start.items()}:
        raise ModelError(f"{backbone} did not start from {REPOSITORY}, so it cannot be a difference from it.")
    write_backbone(out, difference(weights, start), find_files(str(backbone)).config | {DIFFERENCE_KEY: REPOSITORY})


if __name__ == "__main__":
    write_difference(*map(Path, sys.argv[1:]))
