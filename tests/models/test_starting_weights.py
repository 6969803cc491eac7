"""Heads, embeddings and runs on facebook/dinov2-small, from which the default backbone was pretrained."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from made import tissue, write_data_set, write_pyramid
from made.embeddings import SMALL, write_head
from made.pretraining import write_classes, write_recipe
from napari_pluto import EmbeddingSettings, PlutoError, classify, embed
from napari_pluto.analysis.classify.apply import apply_head
from napari_pluto.models.backbone.for_heads import backbone_of, open_backbone
from napari_pluto.models.backbone.starting_weights import FINGERPRINT, REPOSITORY, TISSUE, find_backbone_file
from napari_pluto.models.backbone.vit import fingerprint_of, load_backbone
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.head_file import load_head
from napari_pluto.models.instances.segmenter import load_segmenter
from pluto_training.common.loop.schedule import Schedule
from pluto_training.instances.recipe import InstanceRecipe, Source
from pluto_training.instances.run import train_instances
from pluto_training.mil.plan import plan_mil
from pluto_training.mil.recipe import MilRecipe
from pluto_training.mil.settings import MilSettings
from pluto_training.pretraining.plan import Changes, claim_folder, make_plan, settled_recipe
from pluto_training.pretraining.run_files import CHECKPOINT_FILE

ON_START = EmbeddingSettings(backbone=REPOSITORY, tile_size=16)


@pytest.fixture
def table(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    rows = [f"{write_pyramid(Path(f'{n}.tif'), tissue(96 + n)).name},{'ab'[n % 2]}" for n in range(4)]
    Path("labels.csv").write_text("\n".join(["slide,label", *rows]))
    return Path("labels.csv")


def planned(table, embedding=None, start_from=None, **given):
    recipe = MilRecipe.model_validate({"folds": 2, "embedding": embedding})
    return plan_mil(
        MilSettings(data=table, recipe=recipe, embeddings=Path("out"), start_from=start_from, **given)
    ).settings


def test_a_head_keeps_its_backbone_and_names_it_when_given_the_defaults_embeddings(table, encoder):
    head = write_head(Path("mine.safetensors"), "tiles", ON_START, backbone_identity=FINGERPRINT)
    stored = embed("0.tif", ON_START)
    classify("0.tif", "mine.safetensors")
    assert sum(encoder.sizes) == len(stored)
    with pytest.raises(PlutoError, match=f"trained on {REPOSITORY}, .* {TISSUE}"):
        apply_head(embed("0.tif", SMALL), head)


def test_a_recipe_that_names_no_backbone_keeps_its_sizes_on_the_starting_weights(table):
    sizes = {"tile_size": 16, "patch_size": 8, "depth": 4}
    on_start = EmbeddingSettings(backbone=REPOSITORY, **sizes)
    write_head(Path("mine.safetensors"), "mil", on_start, backbone_identity=FINGERPRINT)
    assert planned(table, sizes, backbone=REPOSITORY) == planned(table, sizes, Path("mine.safetensors")) == on_start


def test_a_stopped_nuclei_run_carries_on_where_its_backbone_is_named(tmp_path):
    def stop(step):
        if step.number == 2:
            raise KeyboardInterrupt

    folder, out, steps = write_data_set(tmp_path / "data"), tmp_path / "a.safetensors", []
    schedule = Schedule(steps=3, batch_size=2, validations=1)
    recipe = InstanceRecipe(backbone=REPOSITORY, schedule=schedule, train=(Source(mpp=0.5),))
    with pytest.raises(KeyboardInterrupt):
        train_instances(folder, out, recipe, device="cpu", on_step=stop)
    train_instances(folder, out, recipe, device="cpu", on_step=steps.append)
    assert ([step.number for step in steps], load_segmenter(out, "cpu").card.backbone.id) == ([3], REPOSITORY)


def test_a_stopped_pretraining_run_carries_on_from_its_own_start(tmp_path):
    data, folder = write_classes(tmp_path / "tissue", 1), tmp_path / "run"
    recipe = write_recipe(tmp_path / "tiny.toml", ('start = "scratch"', ""))
    assert settled_recipe(recipe, Changes(), folder).start == TISSUE
    claim_folder(folder, make_plan([data], settled_recipe(recipe, Changes(REPOSITORY)), None), has_learnt=False)
    (folder / CHECKPOINT_FILE).touch()
    claim_folder(folder, make_plan([data], settled_recipe(recipe, Changes(), folder), None), has_learnt=True)
    assert json.loads((folder / "pretraining.json").read_text())["recipe"]["start"] == REPOSITORY


@pytest.mark.parametrize("name", ["nuclei", "glands"])
def test_a_shipped_head_refuses_the_starting_weights(name):
    with pytest.raises(PlutoError, match=f"only on the backbone it was trained on, {TISSUE}"):
        load_head(find_head(name), load_backbone())


def test_a_float16_copy_of_the_starting_weights_still_serves_the_default(tmp_path, monkeypatch):
    whole, copy = open_backbone(TISSUE), tmp_path / "half.safetensors"
    save_file({name: array.astype(np.float16) for name, array in load_file(find_backbone_file()).items()}, copy)
    monkeypatch.setenv("PLUTO_BACKBONE", str(copy))
    half = open_backbone(TISSUE)
    assert half.record == whole.record
    older = half.record.model_copy(update={"fingerprint": fingerprint_of(half.vit.state_dict())})
    assert backbone_of(older).record == older != whole.record
    np.testing.assert_allclose(half.vit.norm.weight.detach(), whole.vit.norm.weight.detach(), rtol=1e-3, atol=1e-3)
