"""Scoring a nuclei or gland head on labelled images, for the `evaluate` command."""

from pathlib import Path

from napari_pluto.analysis.segment.tiles import warm_segmenter
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.runtime.quality import find_quality
from napari_pluto.progress import Progress
from pluto_training.common.class_names import read_for_head
from pluto_training.common.reporter import counted


def evaluate_head(
    head: Path,
    data: Path,
    progress: Progress,
    mpp: float | None = None,
    device: str = "auto",
    quality: str = "balanced",
) -> dict[str, float]:
    samples, classes = read_for_head(data, mpp, read_card(head))
    segmenter = warm_segmenter(head, device, progress, quality=find_quality(quality))

    from pluto_training.instances.scoring.evaluate import (
        evaluate,  # It imports torch, so faults in the data are told first.
    )

    return evaluate(segmenter, counted(samples, "Scoring", progress), classes) | {"images": len(samples)}
