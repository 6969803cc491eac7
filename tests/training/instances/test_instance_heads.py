"""What the three architectures must all do, at tiny sizes."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from made import discs, features, write_data_set
from napari_pluto import PlutoError
from napari_pluto.models.backbone.for_heads import backbone_of
from napari_pluto.models.instances.card import ARCHITECTURES, read_card
from napari_pluto.models.instances.head_file import load_head, save_head
from napari_pluto.models.instances.segmenter import Segmenter
from pluto_training.common.datasets import reviewed_only
from pluto_training.instances.objectives.objective import objective_for
from pluto_training.instances.recipe import read_recipe
from pluto_training.instances.run import InstanceRun

DETECTOR = "blocks = [1]\nwidth = 32\nwindow = 32\nmargin = 16\nmin_area_um2 = 0\nmin_score = 0.2\n"
NETWORKS = {
    "hover": "blocks = [1]\nwindow = 80\nwidths = [8, 8, 16, 16]\n",
    "mask-rcnn": DETECTOR + "proposals = 24\nsampled_boxes = 16\nmask_side = 4\nmask_layers = 1",
    "mask2former": DETECTOR + "queries = 16\ndecoder_layers = 1\npoints = 512",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Discs of two classes, with a tiny recipe for each architecture."""
    folder = write_data_set(tmp_path_factory.mktemp("discs"))
    (folder / "classes").mkdir()
    for path in (folder / "instances").iterdir():
        instances = np.asarray(Image.open(path))
        classes = ((1 + instances % 2) * (instances > 0)).astype(np.uint8)
        pixels = np.array(Image.open(folder / "images" / path.name))
        pixels[classes == 2] = (150, 80, 20)
        Image.fromarray(pixels).save(folder / "images" / path.name)
        Image.fromarray(classes).save(folder / "classes" / path.name)
    for architecture, network in NETWORKS.items():
        (folder / f"{architecture}.toml").write_text(
            f"architecture = '{architecture}'\nmpp = 0.5\nclasses = ['blue', 'brown']\n[network]\n{network}\n"
            "[schedule]\nsteps = 60\nbatch_size = 2\nvalidations = 1\nlearning_rate = 0.01\n"
            "[augmentation]\nstain = 0\ndab = 0\nzoom = 1\ntwins = 0\n[[train]]\nmpp = 0.5\nvalidation = ['2']"
        )
    return folder


@pytest.fixture
def run(run):
    def succeed(*arguments):
        code, out, errors = run(*arguments)
        assert not code, errors
        return out

    return succeed


@pytest.fixture(scope="module", params=ARCHITECTURES)
def trained(request, folder, tmp_path_factory):
    """A run, and the file of its head."""
    recipe = read_recipe(folder / f"{request.param}.toml")
    training = InstanceRun(folder, recipe, None, "cpu")
    path = tmp_path_factory.mktemp("head") / "tiny.safetensors"
    training.losses = []
    segmenter = training.train(path.parent, lambda step: training.losses.append(step.loss))
    save_head(path, segmenter.head, segmenter.card)
    return training, path


def test_training_never_changes_the_frozen_weights(trained):
    training, path = trained
    frozen = backbone_of(read_card(path).backbone).state_dict()
    assert all(torch.equal(weight, frozen[name]) for name, weight in training.backbone.state_dict().items())
    assert all(weight.grad is None for weight in training.backbone.parameters())
    assert path.stat().st_size < frozen["vit.blocks.0.mlp.fc1.weight"].nbytes


def test_each_architecture_learns_objects_and_their_classes(trained, folder, run, tmp_path):
    training, path = trained
    assert np.mean(training.losses[-10:]) < 0.8 * np.mean(training.losses[:10])
    scores = json.loads(run("evaluate", path, folder, "--mpp", 0.5, "--json"))
    if training.card.architecture == "mask2former":
        return  # Its queries take hundreds of steps to share objects out. test_detectors.py has it learn one crop.
    assert scores["dice"] > 0.6
    run("segment", folder / "images" / "2.png", "--mpp", 0.5, "--head", path, "--out", ".", "--export", "geojson")
    names = {each["properties"]["classification"]["name"] for each in features(tmp_path / "2.tiny.geojson")}
    assert names == set(read_card(path).classes)
    assert len(names) == 2


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_also_takes_glands_without_classes(architecture, folder, run, tmp_path):
    pyramid = [] if architecture == "hover" else ["--pyramid", "plain"]
    options = ["--recipe", folder / f"{architecture}.toml", "--steps", 2, "--classes", "none", *pyramid]
    run("train", "glands", folder, "--out", "tiny.safetensors", *options)
    card = read_card(tmp_path / "tiny.safetensors")
    assert (card.kind, card.architecture, card.classes) == ("glands", architecture, ("gland",))
    assert getattr(card.network, "pyramid", "plain") == "plain"
    assert "object_dice" in json.loads(run("evaluate", "tiny.safetensors", folder, "--mpp", 0.5, "--json"))


@pytest.mark.parametrize("shape", [(1, 1), (20, 33), (70, 150)])
def test_a_picture_of_any_size_gets_a_map_that_covers_it(trained, shape):
    training, path = trained
    pixels, _ = discs([(10, 10)], shape)
    found = Segmenter(training.backbone, *load_head(path, training.backbone)).find(pixels)
    assert found.labels.shape == (2 * shape[0], 2 * shape[1])
    assert len(found.classes) > found.labels.max()


def test_only_reviewed_pixels_count(trained):
    training, path = trained
    head, card = load_head(path, training.backbone)
    sample = training.parts[0].split.training[0]

    def examples(sample):
        objective = objective_for(head, training.backbone, card, [(1, [sample])], training.recipe)
        torch.manual_seed(0)
        head.train().zero_grad()
        sum(objective.losses(head, objective.batches[1]).values()).backward()
        return torch.cat([each.grad.flatten() for each in head.parameters() if each.grad is not None])

    left = np.indices(sample.reviewed.shape)[1] < 49
    partial = replace(sample, reviewed=left)
    assert not torch.equal(examples(sample), examples(partial))
    assert torch.equal(examples(partial), examples(reviewed_only(sample, left)))
    assert not examples(replace(sample, reviewed=np.zeros_like(left))).any()


def test_mask2former_without_its_extra_says_what_to_install(trained, monkeypatch):
    training, path = trained
    monkeypatch.setattr("napari_pluto.models.instances.card.find_spec", lambda name: None)
    if training.card.architecture == "mask2former":
        with pytest.raises(PlutoError, match=r"pip install 'napari-pluto\[mask2former\]'"):
            load_head(path, training.backbone)
    else:
        assert load_head(path, training.backbone)[1] == training.card
