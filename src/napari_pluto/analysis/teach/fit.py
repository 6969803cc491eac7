"""Fitting a tile classifier to a few drawings, and applying it to every tile."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from threadpoolctl import threadpool_limits

from napari_pluto.analysis.explore.features import FeatureCache
from napari_pluto.analysis.teach.examples import Drawing, TrainingExamples
from napari_pluto.arrays import Floats, Labels
from napari_pluto.models.heads.classifier import linear_probabilities
from napari_pluto.models.heads.linear_fit import fit_linear
from napari_pluto.models.weights_file import Weights
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.embeddings.tiles import Raster

_MOST_EXAMPLES = 2000
"""The total for all classes. It bounds the time of a fit, however large the regions are."""
_LEAST_SHARE = 1 / 8
"""A small drawing weighs at least this share of its class's largest, so that a correcting stroke has an effect."""
_FIT_STEPS = 50
_STEPS_PER_SQUARE = 16


@dataclass(frozen=True, eq=False)
class TaughtClassifier:
    marked: Labels
    """(classes,): how many tiles lie under each class's drawings."""
    idle: tuple[int, ...]
    """The drawings that touch no tile."""
    weights: Weights | None = None
    """They cover the classes that have tiles, in order, and are None until two classes do."""
    examples: int = 0
    """How many different tiles the weights were fitted on."""
    winners: Labels | None = None
    """(N,): each tile's predicted class, as an index into the examples' classes."""


def teach(features: FeatureCache, training_examples: TrainingExamples, progress: Progress = SILENT) -> TaughtClassifier:
    under = [tiles_under(features.raster, drawing) for drawing in training_examples.drawings]
    by_class: list[list[Labels]] = [[] for _ in training_examples.classes]
    for drawing, tiles in zip(training_examples.drawings, _unshared(under, len(features.tiles)), strict=True):
        if len(tiles):
            by_class[drawing.owner].append(tiles)
    marked = np.array([sum(map(len, groups)) for groups in by_class], int)
    idle = tuple(at for at, tiles in enumerate(under) if not len(tiles))
    present = np.flatnonzero(marked)
    if len(present) < 2:
        features.hold()  # Load them while the user draws the next class.
        return TaughtClassifier(marked, idle)
    rows = [_examples(by_class[owner], _MOST_EXAMPLES // len(present)) for owner in present]
    distinct, repeats = np.unique(np.concatenate(rows), return_inverse=True)
    labels = np.repeat(np.arange(len(present)), [len(each) for each in rows])
    examples = features.take(distinct)[repeats]
    progress.check()
    # numpy and scipy each have BLAS threads, which spin against each other over such small steps.
    with threadpool_limits(1, "blas"):
        weights = fit_linear(examples, labels, len(present), steps=_FIT_STEPS)
    winners = features.map(lambda batch: linear_probabilities(weights, batch).argmax(axis=1), progress)
    return TaughtClassifier(marked, idle, weights, len(distinct), present[winners])


def tiles_under(raster: Raster, drawing: Drawing) -> Labels:
    """The tiles whose centres are in a region. A stroke, or a region with no centre, gets those that it crosses."""
    inside, size = drawing.inside(), np.array(raster.index.shape[::-1])
    origin = np.array([raster.left, raster.top])
    if not inside.is_empty:
        first, last = ((np.reshape(inside.bounds, (2, 2)) - origin) // raster.step).astype(int).clip(0, size - 1)
        rows, columns = (
            np.nonzero(raster.index[first[1] : last[1] + 1, first[0] : last[0] + 1] >= 0) + first[::-1, None]
        )
        shapely.prepare(inside)
        is_in = shapely.contains_xy(inside, *(origin + (np.column_stack([columns, rows]) + 0.5) * raster.step).T)
        if is_in.any():
            return np.unique(raster.index[rows[is_in], columns[is_in]])
    # Cut first, since a line that is drawn from far out may be many slides long.
    line = shapely.clip_by_rect(drawing.line(), *origin, *(origin + size * raster.step))
    points: Floats = shapely.get_coordinates(shapely.segmentize(line, raster.step / _STEPS_PER_SQUARE))
    columns, rows = ((points - origin) // raster.step).astype(int).clip(0, size - 1).T
    crossed = np.unique(raster.index[rows, columns])
    return crossed[crossed >= 0]


def _unshared(under: Sequence[Labels], count: int) -> list[Labels]:
    """A tile under several drawings goes to the smallest, or else the latest."""
    owners = np.full(count, -1)
    for at in sorted(range(len(under)), key=lambda at: -len(under[at])):
        owners[under[at]] = at
    return [tiles[owners[tiles] == at] for at, tiles in enumerate(under)]


def _examples(groups: Sequence[Labels], budget: int) -> Labels:
    """The tiles to fit on, from one class's drawings: the large ones are thinned, and the small ones repeated."""
    sizes = np.array([len(tiles) for tiles in groups])
    totals = np.minimum(sizes, np.arange(1, budget + 1)[:, None]).sum(axis=1)
    most = int(np.clip(np.count_nonzero(totals <= budget), 1, sizes.max()))
    least = min(int(most * _LEAST_SHARE), budget // len(groups))
    shuffled = [np.random.default_rng(0).permutation(tiles) for tiles in groups]
    return np.concatenate([np.resize(tiles, np.clip(len(tiles), least, most)) for tiles in shuffled])
