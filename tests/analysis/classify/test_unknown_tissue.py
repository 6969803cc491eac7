"""Tissue that a head does not know, on made-up embeddings. The first three features tell the organ."""

import numpy as np
import pandas as pd
import pytest

import napari_pluto as pluto
from made import tissue, write_pyramid
from napari_pluto.analysis.classify.analysis import Classify
from napari_pluto.analysis.classify.unknown import unknown_tiles
from napari_pluto.analysis.embed.plan import plan_embedding
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.heads.additive_mil import pool_bag, weight_shapes
from napari_pluto.models.heads.classifier import Classifier, ClassifierCard, save_classifier
from napari_pluto.models.heads.known_tissue import can_refuse, fit_known_tissue, knows_its_organ, strangeness
from napari_pluto.models.heads.organs import OrganReader
from napari_pluto.project.project import store_for
from napari_pluto.storage.embeddings.tiles import Tiles

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SETTINGS = EmbeddingSettings(tile_size=32, patch_size=16, depth=1)
COLON, BREAST, FAT = range(3)
READER = OrganReader(("colon", "breast", "any"), 3 * np.eye(3, 16, dtype=np.float32), np.zeros(3, np.float32))


def tiles_of(organs, seed=0):
    features = np.random.default_rng(seed).normal(size=(len(organs), 16))
    features[:, :3] = 0.4 * features[:, :3] + 1.5 * np.eye(3)[organs]
    return features.astype(np.float32)


def test_another_stain_passes_and_another_organ_or_something_far_off_does_not():
    known = fit_known_tissue(tiles_of([COLON] * 400), READER)
    other_stain = tiles_of([COLON] * 200, 1) + (np.arange(16) > 2)
    shares = [
        (strangeness(known, each) > 0).mean() for each in (other_stain, tiles_of([BREAST] * 200), other_stain * 9)
    ]
    assert knows_its_organ(known)
    assert shares == pytest.approx([0, 1, 1], abs=0.1)
    tolerant = fit_known_tissue(tiles_of([COLON] * 400), READER, tolerance=100)
    assert strangeness(tolerant, other_stain * 9) == pytest.approx(strangeness(known, other_stain * 9) - 100, abs=1e-3)
    assert not can_refuse(fit_known_tissue(tiles_of([COLON] * 20), READER))


def test_an_organ_that_was_trained_on_is_known_even_if_it_was_rare():
    organs = np.repeat([COLON, BREAST], [380, 20])
    known = fit_known_tissue(tiles_of(organs), READER, groups=organs)
    assert (strangeness(known, tiles_of(organs)[380:]) > 0).mean() <= 0.5
    assert "known.weight" not in fit_known_tissue(tiles_of([COLON, BREAST] * 200), READER)


@pytest.mark.parametrize("stride", [30, 10])
def test_neighbours_settle_a_doubtful_tile_but_not_a_plain_one(stride):
    rows, columns = np.mgrid[:20, :40].reshape(2, -1)
    strange = np.where(columns < 20, -2.0, 2.0)
    doubtful, ink, lookalike = 40 * 5 + 3, 40 * 15 + 3, 40 * 5 + 36
    strange[[doubtful, ink, lookalike]] = 1, 30, -1
    found = unknown_tiles(Tiles(stride * np.column_stack([columns, rows]) - 7.5, 30, stride), strange)
    away_from_the_border = np.abs(columns - 19.5) > 3
    assert np.flatnonzero((found != (columns >= 20)) & away_from_the_border).tolist() == [ink]


def classified(folder, kind, breast_columns):
    """A slide of 4 × 12 tiles, with breast on its left."""
    random = np.random.default_rng(0)
    shapes = weight_shapes(16, 4, 2) if kind == "mil" else {"weight": (2, 16), "bias": (2,)}
    weights = {name: random.uniform(0.5, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    identity = backbone_identity(SETTINGS.backbone)
    card = ClassifierCard(kind=kind, tissue="colon", classes=("a", "b"), embedding=SETTINGS, backbone_identity=identity)
    head = Classifier(card, weights | fit_known_tissue(tiles_of([COLON] * 400), READER))
    save_classifier(folder / "h.safetensors", head)
    write_pyramid(folder / "a.tif", tissue(384)[-128:])
    rows, columns = np.mgrid[:4, :12].reshape(2, -1)
    is_breast = columns < breast_columns
    features = np.eye(3, 16)[np.where(is_breast, BREAST, COLON)] * 1.5 + (np.arange(16) > 2) * (rows / 4)[:, None]
    plan = plan_embedding(store_for(folder / "a.tif", folder / "out"), SETTINGS)
    plan.store.appended([(32.0 * np.column_stack([columns, rows]), features)])
    return pluto.classify(folder / "a.tif", folder / "h.safetensors", out=folder / "out"), head, features, is_breast


def test_unknown_tiles_have_no_probabilities_and_no_area_wherever_they_are_read(tmp_path):
    result, _, _, is_breast = classified(tmp_path, "tiles", 4)
    stored = Classify(head=tmp_path / "h.safetensors").stored(store_for(tmp_path / "a.tif", tmp_path / "out"))
    stored.export(tmp_path / "a.csv")
    table = pd.read_csv(tmp_path / "a.csv")
    for each in (result.scores.unknown, np.isnan(result.scores.values[:, 0]), table["is_unknown"], table["a"].isna()):
        assert list(each) == list(is_breast)
    assert "nan" not in (tmp_path / "a.csv").read_text()
    assert stored.areas_mm2.sum() == pytest.approx(32 * 0.016**2)
    assert stored.warnings[0].startswith("33% of this slide's tiles")


def test_a_slides_prediction_is_that_of_its_known_tiles_alone(tmp_path):
    result, head, features, is_breast = classified(tmp_path, "mil", 4)
    assert result.probabilities == pytest.approx(pool_bag(head.weights, [features[~is_breast]]).probabilities, abs=1e-4)
    assert not result.scores.values[is_breast].any()


@pytest.mark.parametrize("kind", ["tiles", "mil"])
def test_a_slide_that_is_mostly_unknown_gets_no_figure(tmp_path, kind, run):
    result = classified(tmp_path, kind, 8)[0]
    assert (result.prediction, result.probabilities, result.areas_mm2) == (None, None, None)
    code, _, warned = run(
        "classify", tmp_path / "a.tif", "--out", tmp_path / "out", "--head", tmp_path / "h.safetensors"
    )
    assert (code, "It is for colon. It gives no" in warned) == (0, True)
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    assert summary[["a_mm2", "b_mm2"] if kind == "tiles" else ["p_a", "p_b"]].isna().all(axis=None)
    assert summary["unknown_share"][0] > 0.6
    if kind == "mil":
        assert pd.read_csv(tmp_path / "out" / "predictions.csv")[["prediction", "p_a", "p_b"]].isna().all(axis=None)
        assert not result.scores.values.any()
