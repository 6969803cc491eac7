"""The pretrained backbone that is shipped as a difference from the starting weights."""

import numpy as np
import pytest
from PIL import Image

from napari_pluto.models.backbone.difference import difference, restored
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.encoder.encoder import load_encoder
from napari_pluto.models.backbone.files import find_files
from napari_pluto.models.backbone.for_heads import open_backbone
from napari_pluto.models.backbone.starting_weights import REPOSITORY, TISSUE
from napari_pluto.models.backbone.vit import fingerprint_of
from pluto_training.common.recipe_files import RECIPES_DIR
from pluto_training.pretraining.plan import Changes, settled_recipe
from pluto_training.tiles.pictures import restained

FINGERPRINT = "9f8189334a28b1373b23c34fff9ebd2201424293e09b2215f51e3077d207012d"
"""Heads are tied to it."""


@pytest.mark.parametrize("shape", [(7,), (5, 9), (4, 3, 2, 2), (1, 6, 8), (1, 1, 8)])
def test_a_difference_restores_each_weight_to_within_half_a_level(shape):
    start, change = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    before = {"moved": start, "still": start}
    after = restored(difference({"moved": start + 0.01 * change, "still": start}, before), before)
    assert np.abs(after["moved"] - start - 0.01 * change).max() <= 0.01 * np.abs(change).max() / 29.9
    assert np.array_equal(after["still"], start)
    assert after["moved"].dtype == np.float32


def test_it_is_small_says_how_it_was_made_and_gives_the_same_weights_everywhere():
    files, recipe = find_files(TISSUE), settled_recipe(RECIPES_DIR / "pretrain-open.toml", Changes())
    assert files.weights[0].stat().st_size < 25_000_000
    made = files.config["pretraining"]["recipe"]
    assert made["schedule"] == recipe.schedule.model_dump(mode="json")
    assert [each["credit"] for each in made["train"]] == [each.credit for each in recipe.train]
    backbone = open_backbone(TISSUE)
    assert (backbone.record.id, backbone.record.fingerprint) == (TISSUE, FINGERPRINT)
    assert fingerprint_of(backbone.vit.state_dict()) == FINGERPRINT


def test_it_knows_a_turned_tile_in_another_stain_better_than_the_starting_weights(data):
    pictures = sorted((data / "tiles/pcam/valid").glob("*/*.jpg"))[::25]
    tiles = np.stack([np.asarray(Image.open(each)) for each in pictures])
    others = restained(tiles, np.random.default_rng(0))

    def drift(backbone):
        encoder = load_encoder(EmbeddingSettings(backbone=backbone, tile_size=96), "cpu")
        first, second = encoder.embed(tiles), encoder.embed(others)
        return np.square(first - second).mean() / first.var(axis=0).mean()

    assert drift(TISSUE) < 0.6 * drift(REPOSITORY)
