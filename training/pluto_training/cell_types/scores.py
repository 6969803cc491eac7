"""Scoring cell types: at the labelled nuclei, and together with finding them."""

from pathlib import Path

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from napari_pluto.analysis.cell_types.heads import classifier_of
from napari_pluto.analysis.cell_types.predict import warm_reader
from napari_pluto.analysis.segment.tiles import warm_segmenter
from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import TypesHead, load_types_head
from napari_pluto.models.runtime.quality import find_quality
from napari_pluto.progress import SILENT, Progress
from pluto_training.cell_types.data import LabelledNuclei, TypedImages, labelled_nuclei_of, read_typed
from pluto_training.cell_types.tokens import tokens_at
from pluto_training.common.class_names import split_names
from pluto_training.common.datasets import Sample
from pluto_training.common.reporter import counted
from pluto_training.common.scores import type_scores
from pluto_training.instances.scoring.evaluate import found_polygons

MATCH_UM = 3.0
"""A found nucleus whose centre is this near a labelled one can be its match, as for BRCA-M2C's own scores."""


def evaluate_head(
    path: Path,
    data: Path,
    progress: Progress,
    mpp: float | None = None,
    device: str = "auto",
    quality: str = "balanced",
    classes: str | None = None,
) -> dict[str, float]:
    head = load_types_head(path)
    images = read_typed(data, mpp, head.card.tokens.mpp, split_names(classes), head.card, progress)
    return evaluate_types(head, images, device, quality, progress) | {"images": len(images.samples)}


def evaluate_types(
    head: TypesHead,
    images: TypedImages,
    device: str = "auto",
    quality: str = "balanced",
    progress: Progress = SILENT,
    title: str = "Scoring",
) -> dict[str, float]:
    """Pooled over the images. A type that the head lacks is always missed."""
    if unknown := [name for name in images.names.values() if name not in head.card.classes]:
        ours, theirs = ", ".join(head.card.classes), ", ".join(unknown)
        if len(unknown) == len(images.names):
            raise PlutoError(f"The head's types are {ours}, and the data's are {theirs}. Give them the same names.")
        progress.warn(f"The head has no type {theirs}, so those nuclei count as wrong. It has {ours}.")
    classes = tuple(dict.fromkeys([*head.card.classes, *images.names.values()]))
    reader, classifier = warm_reader(head, device), classifier_of(head, "")
    segmenter = warm_segmenter(find_head("nuclei"), device, progress, quality=find_quality(quality))
    truths, answers, tallies = [], [], np.zeros((1 + len(classes), 2))
    for sample in counted(images.numbered_as(classes), title, progress):
        truth, centres = (
            labelled_nuclei_of(sample),
            shapely.get_coordinates(shapely.centroid(found_polygons(segmenter, sample))),
        )
        codes = classifier.codes(head.features(tokens_at(reader, sample, np.concatenate([truth.points, centres]))))
        truths.append(truth.labels[truth.labels >= 0])
        answers.append(codes[: len(truth.labels)][truth.labels >= 0])
        tallies += match_tallies(sample, truth, LabelledNuclei(centres, codes[len(truth.labels) :]), len(classes))
    labels = np.concatenate(truths)
    together = 2 * tallies[:, 0] / tallies[:, 1].clip(min=1)
    found = {"detection_f1": float(together[0]), "detection_and_type_f1": float(together[1 + np.unique(labels)].mean())}
    return type_scores(labels, np.concatenate(answers), classes) | found


def match_tallies(sample: Sample, truth: LabelledNuclei, found: LabelledNuclei, count: int) -> Floats:
    """(1 + count, 2): matches, and labelled plus found nuclei. First whatever their types, then for each type."""
    columns, rows = found.points.astype(int).clip(0, np.subtract(sample.reviewed.shape[::-1], 1)).T
    counts, reach = sample.reviewed[rows, columns], MATCH_UM / sample.mpp
    pairs = [(truth.points, found.points[counts])]
    # The match of a nucleus that has no type is neither right nor wrong.
    partners = _partners(truth.points, found.points, reach)[truth.labels < 0]
    counts[partners[partners >= 0]] = False
    pairs += [(truth.points[truth.labels == at], found.points[counts & (found.labels == at)]) for at in range(count)]
    return np.array([[(_partners(ours, theirs, reach) >= 0).sum(), len(ours) + len(theirs)] for ours, theirs in pairs])


def _partners(ours: Floats, theirs: Floats, reach: float) -> Labels:
    """A maximum matching: for each point in `ours`, the index of its partner in `theirs`, or -1."""
    near = KDTree(ours).sparse_distance_matrix(KDTree(theirs), reach, output_type="ndarray")
    graph = csr_array((np.ones(len(near)), (near["i"], near["j"])), shape=(len(ours), len(theirs)))
    graph.indices, graph.indptr = graph.indices.astype(np.int32), graph.indptr.astype(np.int32)  # For scipy 1.14.
    return maximum_bipartite_matching(graph, "column")
