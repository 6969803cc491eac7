"""What was made or begun while the starting weights were the default backbone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from made import tissue, write_data_set, write_pyramid
from made_embeddings import SMALL, write_head
from made_pretraining import write_classes, write_recipe
from napari_pluto import EmbeddingSettings, PlutoError, classify, embed, open_slide
from napari_pluto.inference.camera_balance import is_balanced_for
from napari_pluto.inference.classify import apply_head
from napari_pluto.inference.explore_stored import stored_on
from napari_pluto.inference.jobs import store_root
from napari_pluto.models.backbone import fingerprint_of, load_backbone
from napari_pluto.models.backbone_file import FINGERPRINT, REPOSITORY, TISSUE, find_backbone_file
from napari_pluto.models.cards import find_head, former_heads, list_heads, read_card
from napari_pluto.models.classifier import load_classifier
from napari_pluto.models.head_backbone import backbone_of, open_backbone
from napari_pluto.models.head_file import load_head
from napari_pluto.models.segmenter import load_segmenter
from pluto_training.mil_recipe import MilRecipe
from pluto_training.mil_study import MilJob, plan_study
from pluto_training.nuclei import train_nuclei
from pluto_training.pretraining.plan import Changes, claim_folder, make_plan, settled_recipe
from pluto_training.pretraining.run_files import CHECKPOINT_FILE
from pluto_training.recipe import NucleiRecipe, Schedule, Source

DIGESTS = {
    "nuclei-v1": "00ee3125e593",
    "glands-v1": "ea08f0347ea0",
    "colon-tissue-v1": "77d4678eeaf3",
    "lymph-node-v1": "6b1b16df3f42",
    "lymph-node-mil-v1": "009a47f8990c",
}
"""Stored results are keyed on them."""
FORMER = EmbeddingSettings(backbone=REPOSITORY, tile_size=16)


@pytest.fixture
def table(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    rows = [f"{write_pyramid(Path(f'{n}.tif'), tissue(96 + n)).name},{'ab'[n % 2]}" for n in range(4)]
    Path("labels.csv").write_text("\n".join(["slide,label", *rows]))
    return Path("labels.csv")


def planned(table, embedding=None, start_from=None, **given):
    recipe = MilRecipe.model_validate({"folds": 2, "embedding": embedding})
    return plan_study(MilJob(table, recipe, given, embeddings=Path("out"), start_from=start_from)).settings


def test_a_head_keeps_its_backbone_and_names_it_when_given_the_defaults_embeddings(table, encoder):
    head = write_head(Path("mine.safetensors"), "tiles", FORMER, backbone_identity=FINGERPRINT)
    stored = embed("0.tif", FORMER)
    classify("0.tif", "mine.safetensors")
    assert sum(encoder.sizes) == len(stored)
    with pytest.raises(PlutoError, match=f"trained on {REPOSITORY}, .* {TISSUE}"):
        apply_head(embed("0.tif", SMALL), head)


@pytest.mark.parametrize("spelling", [{"patch_size": None}, {"depth": 12}, {"patch_size": None, "depth": 12}])
def test_stores_and_heads_of_the_shipped_backbone_are_found_however_they_were_spelt(table, encoder, spelling):
    spelt = SMALL.model_copy(update=spelling)
    write_head(Path("mine.safetensors"), "tiles", spelt)
    first = embed("0.tif", spelt, out="out")
    assert first.origin.settings.items() >= spelling.items()
    (stored,), _ = stored_on(open_slide("0.tif"), store_root("out"), lambda *_: None)
    assert stored.is_made_like(embed("0.tif", SMALL, out="out"))
    assert len(classify("0.tif", "mine.safetensors", out="out").scores.values) == sum(encoder.sizes) == len(first)


def test_embedding_again_says_how_to_use_what_is_stored(table, encoder, run):
    words = ("embed", "0.tif", "--out", "out", "--tile-size", 16)
    run(*words, "--backbone", REPOSITORY)
    assert f"--backbone {REPOSITORY} uses those" in "".join(run(*words)[1:])
    assert REPOSITORY not in "".join(run(*words)[1:])


def test_a_slide_classifier_takes_the_backbone_that_most_slides_are_embedded_on(table, encoder):
    assert planned(table, tile_size=16) == SMALL
    embed("0.tif", FORMER, out="out")
    with pytest.warns(UserWarning, match=f"embedded on {REPOSITORY}"):
        assert planned(table, {"tile_size": 16}) == FORMER
    assert planned(table, tile_size=16, backbone=TISSUE) == SMALL
    embed("1.tif", SMALL, out="out")
    assert planned(table, tile_size=16) == SMALL
    embed("1.tif", FORMER, out="out")  # A slide that is on both counts for both.
    with pytest.warns(UserWarning, match=f"embedded on {REPOSITORY}"):
        assert planned(table, tile_size=16) == FORMER


def test_a_recipe_that_names_no_backbone_keeps_its_sizes_on_the_former_one(table):
    sizes = {"tile_size": 16, "patch_size": 8, "depth": 4}
    former = EmbeddingSettings(backbone=REPOSITORY, **sizes)
    write_head(Path("mine.safetensors"), "mil", former, backbone_identity=FINGERPRINT)
    assert planned(table, sizes, backbone=REPOSITORY) == planned(table, sizes, Path("mine.safetensors")) == former


@pytest.mark.parametrize("start", [None, "nuclei"])
def test_a_stopped_nuclei_run_carries_on_where_it_began(tmp_path, start):
    def stop(step):
        if step.number == 2:
            raise KeyboardInterrupt

    folder, out, steps = write_data_set(tmp_path / "data"), tmp_path / "a.safetensors", []
    recipe = NucleiRecipe(schedule=Schedule(steps=3, batch_size=2, validations=1), train=(Source(mpp=0.5),))
    former = recipe if start else recipe.model_copy(update={"backbone": REPOSITORY})
    with pytest.raises(KeyboardInterrupt):
        train_nuclei(folder, out, former, start and find_head("nuclei-v1"), device="cpu", on_step=stop)
    start = start and find_head(start)
    train_nuclei(folder, out, recipe, start, device="cpu", on_step=steps.append)
    assert ([step.number for step in steps], load_segmenter(out, "cpu").card.backbone.id) == ([3], REPOSITORY)
    assert train_nuclei(folder, tmp_path / "b.safetensors", recipe, start, device="cpu").backbone.id == TISSUE


def test_a_stopped_pretraining_run_carries_on_from_its_own_start(tmp_path):
    data, folder = write_classes(tmp_path / "tissue", 1), tmp_path / "run"
    recipe = write_recipe(tmp_path / "tiny.toml", ('start = "scratch"', ""))
    assert settled_recipe(recipe, Changes(), folder).start == TISSUE
    claim_folder(folder, make_plan([data], settled_recipe(recipe, Changes(REPOSITORY)), None), has_learnt=False)
    (folder / CHECKPOINT_FILE).touch()
    claim_folder(folder, make_plan([data], settled_recipe(recipe, Changes(), folder), None), has_learnt=True)
    assert json.loads((folder / "pretraining.json").read_text())["recipe"]["start"] == REPOSITORY


@pytest.mark.parametrize("name", ["nuclei", "glands"])
def test_a_shipped_head_still_loads_on_the_starting_weights(name):
    assert read_card(find_head(name)).backbone.id == TISSUE
    assert load_head(find_head(name), load_backbone())[1] == read_card(find_head(f"{name}-v1"))


def test_a_new_version_keeps_the_old_predictions_and_says_what_it_replaces(table, run):
    released = Path(shutil.copy(find_head("lymph-node-mil-v1"), "lymph-node-mil.safetensors"))
    write_pyramid(Path("small.tif"), tissue(64))
    shutil.copy("small.tif", "other.tif")
    assert run("classify", "small.tif", "other.tif", "--out", "out", "--head", f"./{released}")[0] == 0
    before = Path("out/predictions.csv").read_text()
    said = run("classify", "small.tif", "--out", "out", "--head", "lymph-node-mil")[2]
    assert "--head lymph-node-mil-v1 gives them back" in said
    run("classify", "small.tif", "--out", "out", "--head", "lymph-node-mil")
    assert Path("out/predictions-lymph-node-mil-v1.csv").read_text() == before


def test_a_shipped_classifier_is_tuned_as_its_first_version_where_that_backbone_is_named(table):
    first = load_classifier(find_head("lymph-node-mil-v1")).card.embedding
    assert planned(table, None, find_head("lymph-node-mil"), backbone=REPOSITORY) == first


def test_former_heads_are_the_released_files_and_are_not_listed():
    assert {path.stem: digest[:12] for digest, path in former_heads().items()} == DIGESTS
    assert not set(former_heads().values()) & set(list_heads())
    assert is_balanced_for(find_head("nuclei-v1"))


def test_a_float16_copy_of_the_starting_weights_still_serves_the_default(tmp_path, monkeypatch):
    whole, copy = open_backbone(TISSUE), tmp_path / "half.safetensors"
    save_file({name: array.astype(np.float16) for name, array in load_file(find_backbone_file()).items()}, copy)
    monkeypatch.setenv("PLUTO_BACKBONE", str(copy))
    half = open_backbone(TISSUE)
    assert half.record == whole.record
    older = half.record.model_copy(update={"fingerprint": fingerprint_of(half.vit.state_dict())})
    assert backbone_of(older).record == older != whole.record
    np.testing.assert_allclose(half.vit.norm.weight.detach(), whole.vit.norm.weight.detach(), rtol=1e-3, atol=1e-3)
