"""Classifier files, the linear fit and novelty. None of these needs the backbone."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.cards import CARD_KEY, find_head, head_kind, list_heads
from napari_pluto.models.heads.additive_mil import weight_shapes
from napari_pluto.models.heads.classifier import (
    Classifier,
    ClassifierCard,
    linear_probabilities,
    load_classifier,
    save_classifier,
    tile_probabilities,
)
from napari_pluto.models.heads.known_tissue import fit_known_tissue
from napari_pluto.models.heads.linear_fit import damping_of, fit_damped_linear, fit_linear
from napari_pluto.models.heads.novelty import fit_novelty, unfamiliar
from napari_pluto.models.heads.organs import OrganReader
from napari_pluto.models.instances.card import read_card


def blobs(counts, width=12, seed=0):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(counts)), counts)
    return (random.normal(size=(len(labels), width)) + 1.5 * np.eye(width)[labels] + 7).astype(np.float32), labels


def classifier(kind="tiles"):
    features, labels = blobs([20, 20, 20])
    card = ClassifierCard(kind=kind, classes=("a", "b", "c"), embedding=EmbeddingSettings(), backbone_identity="x")
    mil = {name: np.ones(shape, np.float32) for name, shape in weight_shapes(12, 4, 3).items()}
    reader = OrganReader(("own", "other"), np.zeros((2, 12), np.float32), np.array([5, 0], np.float32))
    known = fit_known_tissue(features, reader)
    return Classifier(card, (mil if kind == "mil" else fit_linear(features, labels, 3)) | known)


@pytest.mark.parametrize("kind", ["tiles", "mil"])
def test_a_classifier_comes_back_as_it_was_saved_and_is_listed_by_kind(pluto_home, kind):
    head, path = classifier(kind), pluto_home / "heads" / "mine.safetensors"
    save_classifier(path, head)
    path.with_stem("junk").write_text("junk")
    loaded = load_classifier(path)
    assert (loaded.card, head_kind(path)) == (head.card, kind)
    np.testing.assert_equal(loaded.weights, head.weights)
    assert list_heads(kind)[-1] == path
    assert [each.stem for each in list_heads("nuclei")] == ["nuclei"]
    with pytest.raises(PlutoError, match=r"Run it with classify\(\)"):
        read_card(path)
    with pytest.raises(PlutoError, match=r"Run it with segment\(\)"):
        load_classifier(find_head("nuclei"))


@pytest.mark.parametrize("kind", ["tiles", "mil"])
def test_any_missing_or_misshapen_array_is_refused(tmp_path, kind):
    head, path = classifier(kind), tmp_path / "bad.safetensors"
    for name, array in head.weights.items():
        others = {each: head.weights[each] for each in head.weights if each != name}
        for wrong in ({}, {name: array[..., :-1]}, {name: array[None]}, {name: array * np.nan}):
            save_classifier(path, Classifier(head.card, others | wrong))
            with pytest.raises(PlutoError, match=r"^bad\.safetensors is a damaged head [^\n]*$"):
                load_classifier(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "newer"),
        ({"kind": ["tiles"]}, "damaged"),
        ({"classes": ["a", "b"]}, "do not match"),
        ({"classes": ["a", "b", "a"]}, "one name"),
        ({"embedding": {"tile_size": 100}}, "damaged.*patches"),
    ],
)
def test_a_wrong_card_is_refused(tmp_path, change, cause):
    head, path = classifier(), tmp_path / "bad.safetensors"
    save_file(head.weights, path, {CARD_KEY: json.dumps(head.card.model_dump() | change)})
    with pytest.raises(PlutoError, match=cause):
        load_classifier(path)


def test_a_changed_bit_and_other_embeddings_are_refused(tmp_path):
    save_classifier(path := tmp_path / "a.safetensors", classifier())
    content = path.read_bytes()
    path.write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
    with pytest.raises(PlutoError, match="have changed"):
        load_classifier(path)
    with pytest.raises(PlutoError, match="reads 12 numbers"):
        tile_probabilities(classifier(), np.zeros((2, 13)))


def test_the_fit_is_scikit_learns_with_balanced_classes():
    features, labels = blobs([300, 40, 10])
    regression = LogisticRegression(C=1 / (0.03 * len(labels)), class_weight="balanced", tol=1e-8)
    expected = make_pipeline(StandardScaler(), regression).fit(features, labels).predict_proba(features)
    found = linear_probabilities(fit_linear(features, labels, 3, penalty=0.03), features)
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_the_fit_stays_near_its_start_and_survives_few_or_equal_tiles():
    features, labels = blobs([50, 50])
    start = fit_linear(features, labels, 2)
    held = fit_linear(*blobs([5, 5], seed=1), 2, penalty=1000, start=start)
    np.testing.assert_allclose(held["weight"], start["weight"], atol=1e-3)
    pair = features[[0, -1]]
    assert linear_probabilities(fit_linear(pair, np.array([2, 0]), 3), pair).argmax(axis=1).tolist() == [2, 0]
    same = np.ones((4, 12), np.float32)
    np.testing.assert_allclose(linear_probabilities(fit_linear(same, np.array([0, 0, 0, 1]), 2), same), 0.5, atol=1e-3)


def test_a_damped_fit_ignores_a_feature_that_restaining_changes():
    features, labels = blobs([200, 200])
    changes = np.random.default_rng(0).normal(size=(100, 1)) * np.eye(1, 12)
    plain = fit_linear(features, labels, 2)
    undamped, damped = (
        fit_damped_linear(features, labels, 2, damping_of(features, changes, k), 0.03, 100) for k in (0, 1e4)
    )
    np.testing.assert_allclose(undamped["weight"], plain["weight"], atol=0.02)
    assert abs(damped["weight"][0, 0]) < 0.01 * damped["weight"][1, 1]


def test_novelty_allows_the_training_data_its_own_directions_and_no_others():
    random = np.random.default_rng(0)
    axes, strange = random.normal(size=(2, 5, 200))

    def tiles(count, axes):
        return (random.normal(size=(count, 5)) @ axes + 0.3 * random.normal(size=(count, 200))).astype(np.float32)

    weights = fit_novelty(tiles(800, axes))
    assert unfamiliar(weights, tiles(5000, axes)).mean() < 0.1
    assert unfamiliar(weights, tiles(500, strange / 2)).mean() > 0.95
    assert not unfamiliar(fit_novelty(tiles(3, axes)), tiles(5, strange)).any()
