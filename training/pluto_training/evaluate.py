"""Scoring a head by the polygons that users would export."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Labels
from napari_pluto.geometry import Box
from napari_pluto.inference.segment import grid_for, segment_tile, warm_segmenter
from napari_pluto.models.cards import HeadCard
from napari_pluto.models.head_file import replace_card
from napari_pluto.models.segmenter import Segmenter
from napari_pluto.results.outlines import Polygons, rasterise
from napari_pluto.slide.opening import array_slide
from pluto_training.datasets import Sample, read_samples
from pluto_training.metrics import instance_scores, mean_scores
from pluto_training.recipe import Source


def evaluate(segmenter: Segmenter, samples: Iterable[Sample]) -> dict[str, float]:
    """The mean over the images of each metric."""
    return mean_scores(
        instance_scores(sample.instances, _found_instances(segmenter, sample), sample.reviewed) for sample in samples
    )


def found_polygons(segmenter: Segmenter, sample: Sample) -> Polygons:
    slide = array_slide(sample.pixels, sample.mpp, sample.name)
    grid = grid_for(slide, segmenter.card, quality=segmenter.quality)
    return np.concatenate([segment_tile(slide, grid, tile, segmenter).polygons() for tile in grid.plan(None, None)])


def add_test_scores(head: Path, data: Path, sources: Iterable[Source], device: str) -> HeadCard:
    """Score a finished head on test sets, and record that in its card."""
    segmenter = warm_segmenter(head, device)
    scores = {
        f"{source.name or source.path} test": evaluate(segmenter, read_samples(data / source.path, source.mpp))
        for source in sources
    }
    card = segmenter.card.model_copy(update={"scores": segmenter.card.scores | scores})
    replace_card(head, card)
    return card


def _found_instances(segmenter: Segmenter, sample: Sample) -> Labels:
    polygons = found_polygons(segmenter, sample)
    height, width = sample.instances.shape
    return rasterise(polygons, np.arange(1, len(polygons) + 1), Box(0, 0, width, height), (height, width))
