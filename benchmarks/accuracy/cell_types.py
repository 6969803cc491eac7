"""The shipped cell types under other stains, how well a few clicks teach, and how long both take.

On BRCA-M2C's validation images; ki67.py has real IHC. The clicks are drawn at random from the labelled points.

PLUTO_DATA=... .venv/bin/python benchmarks/accuracy/cell_types.py
"""

import os
import tempfile
import time
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from napari_pluto.analysis.cell_types.heads import SHIPPED, classifier_of
from napari_pluto.analysis.cell_types.predict import warm_reader
from napari_pluto.analysis.cell_types.teach import NucleiInMemory, starting_examples, teach_types
from napari_pluto.analysis.teach.examples import Drawing, TrainingExamples
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import load_types_head
from napari_pluto.models.instances.segmenter import load_segmenter
from pluto_training.cell_types.data import labelled_nuclei_of, read_typed
from pluto_training.cell_types.tokens import TokenCache, tokens_at
from pluto_training.common.scores import type_scores
from pluto_training.common.stains import to_density, to_pixels

DATA, HEAD = Path(os.environ["PLUTO_DATA"]), load_types_head(find_head(SHIPPED))
CLASSIFIER, READER, RANDOM = classifier_of(HEAD, SHIPPED), warm_reader(HEAD, "cpu"), np.random.default_rng(0)
_CLICKS, _TRIALS = 5, 5


def f1(labels: list[np.ndarray], answers: list[np.ndarray]) -> str:
    return f"{type_scores(np.concatenate(labels), np.concatenate(answers), CLASSIFIER.names)['f1']:.3f}"


def taught(
    features: np.ndarray, labels: np.ndarray, rows: np.ndarray, examples: TrainingExamples
) -> tuple[np.ndarray, float]:
    """The types after those rows are clicked, and the seconds that the last click took."""
    count = len(labels)
    keys, places = RANDOM.integers(-(2**63), 2**63 - 1, count), np.arange(count, dtype=np.float32)
    nuclei = NucleiInMemory(keys, features, places, places * 0, places * 0 + 0.4, places * np.nan)
    clicks = [Drawing(owner=labels[row], kind="stroke", points=((row, 0),)) for row in rows.tolist()]
    for click in clicks[:-1]:
        nuclei.under(click)
    began = time.process_time()
    classifier = teach_types(nuclei, CLASSIFIER, examples.with_drawings(*clicks)).classifier
    codes = np.array([CLASSIFIER.names.index(name) for name in classifier.names])[classifier.codes(features)]
    return codes, time.process_time() - began


def some_of_each(labels: np.ndarray) -> np.ndarray:
    return np.concatenate([RANDOM.permutation(np.flatnonzero(labels == each))[:_CLICKS] for each in np.unique(labels)])


def teach(features: list[np.ndarray], labels: list[np.ndarray]) -> None:
    known = starting_examples(CLASSIFIER)
    unknown = TrainingExamples(
        classes=tuple(each.model_copy(update={"stands_for": ""}) for each in known.classes), drawings=()
    )
    for title, examples in (("on top of the head", known), ("as new types", unknown)):
        truths, before, after = [], [], []
        for some, truth in list(zip(features, labels, strict=True)) * _TRIALS:
            rows = some_of_each(truth)
            for kept, values in ((truths, truth), (before, CLASSIFIER.codes(some))):
                kept.append(np.delete(values, rows))
            after.append(np.delete(taught(some, truth, rows, examples)[0], rows))
        print(
            f"  {_CLICKS} clicks a type and image, {title}: F1 {f1(truths, before)} to {f1(truths, after)} on the rest"
        )


@torch.inference_mode()
def own_cost(pixels: np.ndarray) -> float:
    """Of typing a tile's 1,000 nuclei from its tokens, as a share of the nuclei head's whole work on it."""
    tile, segmenter = np.tile(pixels, (3, 3, 1))[:1056, :1056].copy(), load_segmenter(find_head("nuclei"), "cpu")
    picture, points = torch.from_numpy(tile).permute(2, 0, 1)[None], 1056 * torch.rand(1, 1000, 2)
    tokens = READER.network.read_tokens(READER.backbone, picture)
    typing, finding = (
        min(timeit.repeat(work, timer=time.process_time, repeat=3, number=1))
        for work in (lambda: READER.network(picture, tokens, points), lambda: segmenter.instances(tile[:960, :960]))
    )
    return typing / finding


def on_h_and_e() -> None:
    samples = read_typed(DATA / "cell-types/brca-m2c/val", 0.5, 0.5).numbered_as(CLASSIFIER.names)
    print(f"Beyond the tokens, typing costs {own_cost(samples[0].pixels):.0%} of finding the nuclei")
    points, labels = map(list, zip(*map(labelled_nuclei_of, samples), strict=True))
    for factor in (0.4, 2.5, 1):
        stained = [replace(each, pixels=to_pixels(to_density(each.pixels) * factor)) for each in samples]
        began = time.process_time()
        features = [HEAD.features(tokens_at(READER, *pair)) for pair in zip(stained, points, strict=True)]
        seconds = (time.process_time() - began) / sum(each.instances.size * each.mpp**2 / 1e6 for each in samples)
        score = f1(labels, [*map(CLASSIFIER.codes, features)])
        print(f"{factor} times the density: F1 {score}, {seconds:.1f} CPU-s a mm²")
    teach(features, labels)
    many, truth = (np.resize(np.concatenate(each), (10**6, *each[0].shape[1:])) for each in (features, labels))
    seconds = taught(many, truth, some_of_each(truth), starting_examples(CLASSIFIER))[1]
    print(f"  A click among a million nuclei: {seconds:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        cache = TokenCache(READER, Path(folder), dab=1, seed=1)
        features = [HEAD.features(cache.tokens(*pair, 1, lambda: None)) for pair in zip(samples, points, strict=True)]
    print(f"Recoloured as haematoxylin and DAB: F1 {f1(labels, [*map(CLASSIFIER.codes, features)])}")
    teach(features, labels)


if __name__ == "__main__":
    on_h_and_e()
