"""Scoring a head by the polygons that users would export."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from napari_pluto.analysis.segment.plan import grid_for
from napari_pluto.analysis.segment.tiles import segment_grid, warm_segmenter
from napari_pluto.arrays import Labels
from napari_pluto.geometry import Box
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.models.instances.card import HeadCard
from napari_pluto.models.instances.head_file import replace_card
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.slide.opening import array_slide
from napari_pluto.storage.objects.objects import Objects
from napari_pluto.storage.objects.outlines import Polygons, rasterise
from pluto_training.common.class_names import read_for_head
from pluto_training.common.datasets import Sample
from pluto_training.instances.recipe import Source
from pluto_training.instances.scoring.metrics import glas_sums, mean_scores, pool_glas
from pluto_training.instances.scoring.validation import Found, score


def evaluate(segmenter: Segmenter, samples: Iterable[Sample], classes: Sequence[str] = ()) -> dict[str, float]:
    """The mean over the images of each metric, and for glands the GlaS challenge's, which pool them.

    `classes` names the samples' classes, and begins with the head's own.
    """
    rows, sums = [], []
    for sample in samples:
        found = Found(*found_maps(segmenter, sample))
        rows.append(score(sample, found, classes))
        if OBJECT_KINDS[segmenter.card.kind].is_large:
            sums.append(glas_sums(sample.instances * sample.reviewed, found.instances * sample.reviewed))
    return mean_scores(rows) | (pool_glas(sums) if sums else {})


def found_polygons(segmenter: Segmenter, sample: Sample) -> Polygons:
    return _found_objects(segmenter, sample).polygons()


def found_maps(segmenter: Segmenter, sample: Sample) -> tuple[Labels, Labels | None]:
    """Each pixel's object, and if the head has classes, its class's number from 1."""
    objects, classes = _found_objects(segmenter, sample), segmenter.card.classes
    height, width = sample.instances.shape
    instances = rasterise(objects.polygons(), np.arange(1, len(objects) + 1), Box(0, 0, width, height), (height, width))
    numbers = np.array([0, *(classes.index(name) + 1 for name in objects.table["class"].to_pylist())])
    return instances, numbers[instances] if len(classes) > 1 else None


def add_test_scores(head: Path, data: Path, sources: Iterable[Source], device: str) -> HeadCard:
    """Score a finished head on test sets, and record that in its card."""
    segmenter = warm_segmenter(head, device)
    scores = {
        f"{source.name or source.path} test": evaluate(
            segmenter, *read_for_head(data / source.path, source.mpp, segmenter.card)
        )
        for source in sources
    }
    card = segmenter.card.model_copy(update={"scores": segmenter.card.scores | scores})
    replace_card(head, card)
    return card


def _found_objects(segmenter: Segmenter, sample: Sample) -> Objects:
    slide = array_slide(sample.pixels, sample.mpp, sample.name)
    return segment_grid(slide, grid_for(slide, segmenter.card, quality=segmenter.quality), segmenter)
