"""Peers' networks from their own packages, with random weights, since theirs are not ours to download.

pip install --no-deps --target peers instanseg-torch cellvit
pip install --no-deps --target peers colorcet contourpy cycler einops fastremap fonttools llvmlite matplotlib numba \\
    opencv-python-headless pyparsing
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from napari_pluto.models.runtime.int8 import Coding, Int8Convolution, Int8Linear


@dataclass(frozen=True)
class Peer:
    name: str
    build: Callable[[], nn.Module]
    mpp: float
    side: int


def _instanseg() -> nn.Module:
    from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet

    # The defaults of its training script.
    return InstanSeg_UNet(in_channels=3, layers=[256, 128, 64, 32], out_channels=[[2, 2, 1]], norm="BATCH")


def _cellvit() -> nn.Module:
    from cellvit.models.cell_segmentation.cellvit_256 import CellViT256

    return CellViT256(None, num_nuclei_classes=6, num_tissue_classes=19)


# CellViT reads slides in tiles of 1024 px. Its training size makes attention cheaper, which is in its favour.
PEERS = (Peer("InstanSeg", _instanseg, 0.5, 512), Peer("CellViT-256", _cellvit, 0.25, 256))


def at_precision(network: nn.Module, precision: str) -> nn.Module:
    """Treated as ours is: channels last, no batch norm left, and the same kernels. Only its time means anything."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.BatchNorm2d) or (precision == "int8" and isinstance(layer, nn.ReLU)):
                setattr(parent, name, nn.Identity())
            elif precision == "int8" and isinstance(layer, nn.Conv2d | nn.Linear):
                if layer.bias is None:
                    layer.bias = nn.Parameter(torch.zeros(len(layer.weight)))
                coding = Coding(torch.full((layer.weight.shape[1],), 0.05), 0)
                setattr(parent, name, (Int8Convolution if isinstance(layer, nn.Conv2d) else Int8Linear)(layer, coding))
    dtype = torch.float32 if precision == "int8" else getattr(torch, precision)
    return network.to(dtype, memory_format=torch.channels_last)
