"""Training and evaluating tile heads from folders of pictures, and the shipped ones on real tiles."""

import json
import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.data import immunohistochemistry
from sklearn.metrics.pairwise import cosine_similarity

from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.encoder import encoder
from napari_pluto.models.cards import find_head
from napari_pluto.models.heads.classifier import load_classifier, tile_probabilities
from napari_pluto.models.heads.known_tissue import strangeness
from napari_pluto.progress import progress_for
from napari_pluto.slide.opening import open_slide
from pluto_training.common.probe import cut_folds
from pluto_training.common.recipe_files import read_recipe_as
from pluto_training.common.scores import class_scores
from pluto_training.tiles.features import embed_pictures
from pluto_training.tiles.folders import read_groups, read_tile_folder
from pluto_training.tiles.more_sources import mostly_masked
from pluto_training.tiles.pictures import check_pictures, cut_tiles
from pluto_training.tiles.recipe import TileRecipe

RECIPES = Path(__file__).parents[3] / "training" / "recipes"
TISSUE = immunohistochemistry()
load_once = cache(encoder.load_encoder)
# Files that earlier tests left open must not be warned of among a command's own lines.
pytestmark = pytest.mark.filterwarnings("always", "ignore::ResourceWarning")


@pytest.fixture(autouse=True)
def warm_encoders(monkeypatch):
    monkeypatch.setattr(encoder, "load_encoder", lambda settings, device, *_: load_once(settings, device))


@pytest.fixture
def run(run):
    return lambda command: run(*command.split())


def write_tiles(folder, count=6, side=36, top=0):
    for name, channels in {"blue": [2, 1, 0], "brown": [0, 1, 2]}.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = TISSUE[top : top + side, number * 20 : number * 20 + side, channels]
            Image.fromarray(pixels).save(folder / name / f"{number}.png")
    return folder


def test_a_table_of_slides_matches_accents_however_they_are_stored(tmp_path):
    pictures = [tmp_path / "a" / name for name in ("e\u0301.png", "ö.png", "c.png")]
    (tmp_path / "files.csv").write_text("file,slide\na/é.png,S1\na/o\u0308.png,S1\na/c.png,S2\n", "utf-8")
    assert read_groups(SimpleNamespace(path=tmp_path, pictures=pictures)).tolist() == [0, 0, 1]


def test_small_pictures_train_a_head_that_is_evaluated_and_trained_further(run, tmp_path, monkeypatch):
    write_tiles(tmp_path / "train")
    write_tiles(tmp_path / "new", top=60)
    for stray in ("blue/Thumbs.db", "blue/._0.png", "notes.txt"):
        (tmp_path / "train" / stray).write_text("stray")
    (tmp_path / "train" / "unused").mkdir()
    rows = (f"train\\{name}\\{number}.png;s{number // 2}" for name in ("blue", "brown") for number in range(6))
    (tmp_path / "files.csv").write_text("\n".join(["File;Slide", *rows]))
    code, out, err = run("train tiles train --out a.safetensors --mpp 1")
    assert (code, "validation by slide" in out, "no pictures" in err, "unused" in err) == (0, True, True, True)
    first = load_classifier(tmp_path / "a.safetensors")
    assert (first.card.classes, first.card.embedding) == (
        ("blue", "brown"),
        EmbeddingSettings(tile_size=32, tile_mpp=1),
    )

    (tmp_path / "new" / "blue").rename(tmp_path / "new" / "zBlue")
    assert "zBlue is none of the head's classes" in run("evaluate a.safetensors new --mpp 1")[2]
    (tmp_path / "new" / "zBlue").rename(tmp_path / "new" / "Brown2")
    (tmp_path / "new" / "brown").rename(tmp_path / "new" / "BLUE")
    (tmp_path / "new" / "Brown2").rename(tmp_path / "new" / "brown")
    swapped = json.loads(run("evaluate a.safetensors new --mpp 1 --json")[1])
    assert swapped == {"balanced_accuracy": 0, "auroc": 0, "f1": 0, "images": 12}

    monkeypatch.setattr(encoder, "load_encoder", None)
    assert run("train tiles train --out b.safetensors --mpp 1 --start-from a.safetensors --steps 5")[0] == 0
    assert "F1 1.000" in run("evaluate b.safetensors train --mpp 1")[1]


def test_a_recipe_names_classes_splits_and_copies(run, tmp_path):
    for split, top in {"train": 0, "valid": 50, "test": 100}.items():
        write_tiles(tmp_path / split, count=3, top=top, side=36 if split == "train" else 140)
    (tmp_path / "r.toml").write_text(
        'copies = 2\naliases = {brown = "DAB"}\nembedding = {tile_size = 64, tile_mpp = 1}\n'
        'train = {path = "train", name = "Made", mpp = 1}\nvalidation = {path = "valid", mpp = 0.5}\n'
        'test = [{path = "test", name = "Other", mpp = 0.5}]\n'
    )
    assert run("train tiles . --recipe r.toml --tile-size 32 --out a.safetensors")[0] == 0
    card = load_classifier(tmp_path / "a.safetensors").card
    assert (card.classes, card.training_data[0].images, card.embedding.stride) == (("blue", "DAB"), 6, 32)
    assert {name: each["auroc"] for name, each in card.scores.items()} == {"Made validation": 1, "Other test": 1}


def test_further_sources_are_trained_on_inside_their_masks_and_credited(run, tmp_path):
    write_tiles(tmp_path / "train", count=3)
    (tmp_path / "fields").mkdir()
    (tmp_path / "masks").mkdir()
    Image.fromarray(TISSUE[:32, :96]).save(tmp_path / "fields" / "a.png")
    Image.fromarray(np.uint8(np.arange(96) < 40)[None].repeat(32, axis=0)).save(tmp_path / "masks" / "a.png")
    (tmp_path / "t.csv").write_text("file,diagnosis\nfields/a.png,Positive\nfields/gone.png,unsure\n")
    (tmp_path / "r.toml").write_text(
        'laboratories = 1\nsteadiness = 3\npenalties = [1]\naliases = {positive = "brown"}\n'
        'train = {path = "train", mpp = 1}\n'
        'more = [{name = "Fields", path = "fields", table = "t.csv", masks = "masks", mpp = 1, laboratories = 1}]\n'
    )
    assert run("train tiles . --recipe r.toml --tile-size 32 --out a.safetensors")[0] == 0
    card = load_classifier(tmp_path / "a.safetensors").card
    assert [(each.name, each.images) for each in card.training_data] == [("train", 6), ("Fields", 1)]
    used = mostly_masked([tmp_path / "fields" / "a.png"], tmp_path / "masks", 1, card.embedding, None)
    assert used.tolist() == [True, False, False]


def test_a_stopped_run_resumes_and_a_changed_picture_is_embedded_again(tmp_path, monkeypatch):
    paths, settings = sorted(write_tiles(tmp_path / "a", 3).glob("*/*")), EmbeddingSettings(tile_size=32, tile_mpp=1)
    monkeypatch.setattr(load_once(settings, "auto"), "batch", 1)

    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        embed_pictures(paths, 1, settings, progress=progress_for(stop))
    seen = []
    features = embed_pictures(paths, 1, settings, progress=progress_for(lambda done, total: seen.append(done)))
    assert seen == [2, 4, 6]
    middles = np.stack([np.asarray(Image.open(path))[2:34, 2:34] for path in paths])
    likeness = cosine_similarity(features, load_once(settings, "auto").embed(middles))
    assert likeness.argmax(axis=1).tolist() == list(range(6))
    assert likeness.diagonal().min() > 0.995
    shutil.copy(paths[-1], paths[0])
    np.testing.assert_equal(embed_pictures(paths[:1], 1, settings)[0], features[-1])


def test_pictures_are_cut_in_microns_and_any_loss_is_said(tmp_path):
    path, settings = tmp_path / "a.png", EmbeddingSettings(tile_size=32, tile_mpp=1)
    Image.fromarray(TISSUE[:40, :100].repeat(2, axis=0).repeat(2, axis=1)).save(path)
    expected = np.stack([TISSUE[4:36, left : left + 32] for left in (2, 34, 66)])
    assert np.abs(cut_tiles(path, 0.5, settings).astype(int) - expected).mean() < 2
    with pytest.warns(UserWarning, match="mirror"), pytest.warns(UserWarning, match="only the middle"):
        check_pictures([path], 0.25, settings)
    assert cut_tiles(path, 0.25, settings).shape == (1, 32, 32, 3)
    with pytest.raises(PlutoError, match="under half"):
        check_pictures([path], 0.1, settings)
    Image.new("RGBA", (32, 32)).save(path)
    assert cut_tiles(path, 1, settings).min() == 255


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train tiles all/good", "--mpp"),
        ("train tiles nowhere --mpp 1", "not a folder"),
        ("train tiles all --mpp 1", "a level too deep"),
        ("train tiles all/good/blue --mpp 1", "no pictures"),
        ("train tiles all/one --mpp 1", "only one class, 'blue'"),
        ("train tiles all/hollow --mpp 1", "in brown"),
        ("train tiles all/broken --mpp 1", "0.png cannot be read"),
        ("train tiles all/good --mpp 0.1", "too few"),
        ("train tiles all/good --mpp 0.5 --tile-size 224", "under half"),
        ("train tiles all/good --mpp 9 --tile-mpp 0.5", "too coarse"),
        ("train tiles all/good --mpp 1 --tile-size 30", "cannot be cut"),
        ("train tiles all/good --mpp 1 --start-from nuclei", "a head that classifies tiles"),
        ("train tiles all/good --mpp 1 --start-from lymph-node --tile-size 32", "96, not 32"),
        ("train nuclei all/good --mpp 1 --start-from lymph-node", "a head that outlines nuclei"),
        ("segment all/good/blue/0.png --mpp 1 --head lymph-node", "napari-pluto classify"),
    ],
)
def test_a_mistake_gets_one_line(run, tmp_path, command, cause):
    for name in ("good", "one", "hollow", "broken"):
        write_tiles(tmp_path / "all" / name, 1)
    shutil.rmtree(tmp_path / "all/one/brown")
    (tmp_path / "all/hollow/brown/0.png").unlink()
    (tmp_path / "all/broken/brown/0.png").write_text("text")
    code, _, err = run(f"{command} --out a.safetensors")
    assert (code, err.count("\n")) == (1, 1)
    assert cause in err


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 7)), min_size=2, max_size=40))
def test_folds_keep_slides_whole_and_every_class_in_training(pictures):
    labels, slides = np.array(pictures).T
    folds = cut_folds(labels, slides)
    for fold in set(folds) - {-1}:
        assert set(labels[folds != fold]) == set(labels)
        assert not set(slides[folds == fold]) & set(slides[folds != fold])


def test_scores_are_means_over_the_classes_that_occur():
    probabilities = np.array([[0.7, 0.2, 0.1], [0.6, 0.3, 0.1], [0.1, 0.4, 0.5], [0.3, 0.6, 0.1]])
    scores = class_scores(np.array([0, 0, 0, 1]), probabilities)
    assert scores == pytest.approx({"balanced_accuracy": 5 / 6, "auroc": 5 / 6, "f1": 0.9})


@pytest.mark.parametrize("name", ["lymph-node", "colon-tissue"])
def test_a_shipped_head_is_its_recipes_and_is_listed(run, name):
    card, recipe = load_classifier(find_head(name)).card, read_recipe_as(TileRecipe, RECIPES / f"{name}.toml")
    assert (card.embedding, card.limits, card.tissue) == (recipe.embedding, recipe.limits, recipe.tissue)
    assert find_head(name).stat().st_size < 500_000
    listed = run("heads")[1].partition(f"{name}:")[2]
    assert all(text in listed for text in (card.limits, card.licence, "AUROC", f"{card.training_data[0].images}"))


def scored_sample(head, folder, mpp, count):
    tiles = read_tile_folder(folder, head.card.aliases, head.card.classes)
    rows = np.random.default_rng(0).choice(len(tiles.labels), count, replace=False)
    features = embed_pictures([tiles.pictures[row] for row in rows], mpp, head.card.embedding)
    return class_scores(tiles.labels[rows], tile_probabilities(head, features)), strangeness(head.weights, features) > 0


def test_lymph_node_finds_tumour_in_held_out_tiles_and_does_not_know_skin(data, cmu):
    head = load_classifier(find_head("lymph-node"))
    scores, strange = scored_sample(head, data / "tiles/pcam/valid", 0.97, 60)
    assert scores["auroc"] > 0.9
    assert strange.mean() < 0.25
    dermis = open_slide(cmu).read(Box(1000, 1000, 1560, 2120), 0.97)[:576, :288]
    tiles = dermis.reshape(6, 96, 3, 96, 3).swapaxes(1, 2).reshape(-1, 96, 96, 3)
    assert (strangeness(head.weights, load_once(head.card.embedding, "auto").embed(tiles)) > 0).mean() > 0.7


def test_colon_tissue_knows_its_own_tiles_and_beats_chance_on_other_patients(data):
    head, own = load_classifier(find_head("colon-tissue")), data / "tiles/kather-2016/all"
    scores, strange = scored_sample(head, own, 0.495, 24)
    assert (scores["auroc"] > 0.95, strange.mean() < 0.2) == (True, True)
    assert scored_sample(head, data / "tiles/nct-crc/test", 0.5, 48)[0]["balanced_accuracy"] > 0.5
    assert len(set(read_groups(read_tile_folder(own, {})))) == 10
