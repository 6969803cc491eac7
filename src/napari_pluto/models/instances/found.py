"""What every head that outlines objects gives."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pluto.arrays import Labels


@dataclass(frozen=True)
class Instances:
    labels: Labels
    """An id for each object, on a grid that covers the pixels exactly and may be finer. Ids may have gaps."""
    classes: NDArray[np.int64] | None = None
    """`classes[id]` is an index into the card's classes. None if the head has but one."""


def vote_on_classes(labels: Labels, chances: Tensor) -> Instances:
    """Give each object the class that is likeliest over its pixels, by (classes, H, W) maps that may be coarser."""
    if len(chances) < 2:
        return Instances(labels)
    step = labels.shape[0] // chances.shape[1]
    rows, columns = np.nonzero(labels)
    ids = torch.from_numpy(labels[rows, columns])
    votes = torch.zeros(int(labels.max()) + 1, len(chances))
    votes.index_add_(0, ids, chances.cpu()[:, rows // step, columns // step].T)
    return Instances(labels, votes.argmax(dim=1).numpy())
