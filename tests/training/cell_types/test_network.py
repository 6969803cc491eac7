"""The network of a cell-types head: its crops, its made stains, and a run from a recipe to a head."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from made import tissue
from made.cell_types import write_typed_set
from napari_pluto.analysis.cell_types.heads import classifier_of
from napari_pluto.analysis.cell_types.predict import warm_reader
from napari_pluto.errors import PlutoError
from napari_pluto.models.cell_types.head import TypesHead, load_types_head
from napari_pluto.storage.nuclei.stains import ABSORBANCE_OF
from pluto_training.cell_types.data import labelled_nuclei_of, read_typed
from pluto_training.cell_types.job import CellTypesSettings, plan_types
from pluto_training.cell_types.network.restain import as_ki67, tissue_of
from pluto_training.cell_types.network.run import NetworkRun, run_key
from pluto_training.cell_types.network.scenes import Scenes, scene_of
from pluto_training.cell_types.tokens import tokens_at
from pluto_training.common.reporter import Reporter
from pluto_training.jobs.kinds import find_kind

LAYOUT = """
backbone = "dinov2-small-tissue"
tokens = {blocks = [1], context_um = [], network = {window = 32, widths = [8, 8, 8, 8]}}
"""
TRAINING = """
ihc_leans.tumour = 2
leans.small = 0.5
network.schedule = {batch_size = 4, learning_rate = 0.01, validations = 1}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    shutil.rmtree((folder := write_typed_set(tmp_path_factory.mktemp("typed"))) / "points")
    return folder


@pytest.fixture(scope="module")
def samples(folder):
    return read_typed(folder, 0.5, 0.5, ("small", "tumour")).samples


def job_of(folder, recipe):
    (path := folder / "recipe.toml").write_text(recipe)
    return CellTypesSettings(data=folder, mpp=0.5, classes="small,tumour", recipe=path, steps=25, device="cpu")


@pytest.fixture(scope="module")
def trained(folder):
    outcome = find_kind("cell-types").run(job_of(folder, LAYOUT + TRAINING), reporter := Reporter(folder / "run"))
    return load_types_head(reporter.head), outcome


@pytest.fixture(scope="module")
def crops(samples):
    torch.manual_seed(0)
    scenes = Scenes([(1, [scene_of(sample, 0.5, None) for sample in samples])], torch.device("cpu"))
    return scenes.cut(48, 64, (1, 1))


def test_a_crop_has_its_labels_on_its_nuclei(crops):
    red = crops.light[:, :1] * 255
    for number, colour, radius in ((1, 50, 5), (2, 140, 9)):
        assert np.mean((red[crops.cores == number] - colour).abs().numpy() < 25) > 0.99
        assert float(crops.areas[crops.cores == number].median()) == pytest.approx(np.pi * radius**2, rel=0.15)


def test_made_ihc_browns_both_types_alike_and_says_which_nuclei(crops):
    torch.manual_seed(0)
    pixels, amounts = as_ki67(tissue_of(crops, wear=0))
    small, large = (float((amounts[crops.cores == number] > 0).float().mean()) for number in (1, 2))
    assert small == pytest.approx(large, abs=0.1)
    warmth = ABSORBANCE_OF[pixels[:, 2:]] - ABSORBANCE_OF[pixels[:, :1]]
    brown, blue = (np.median(warmth[(crops.cores > 0) & is_one]) for is_one in (amounts > 0, amounts == 0))
    assert blue < 0 < 0.15 < brown


def test_a_recipe_trains_a_network_whose_file_types_as_it_did(trained, samples):
    head, outcome = trained
    assert (head.card.stain, head.card.tumour, head.card.tokens.network.types) == ("H&E and IHC", "tumour", 2)
    assert outcome.after["F1"] > 0.9
    points, labels = labelled_nuclei_of(samples[0])
    values, classifier = tokens_at(warm_reader(head, "cpu"), samples[0], points), classifier_of(head, "")
    features = head.features(values)
    assert np.mean(classifier.codes(features) == labels) > 0.9
    logits = features @ head.weights["weight"].T + head.weights["bias"]
    np.testing.assert_allclose(logits, values[:, :2] + np.outer(values[:, 2], [0, 2]) + np.array([0.5, 0]), atol=0.15)
    assert classifier.sees_dab
    assert np.corrcoef(features[:, -1], values[:, 3])[0, 1] > 0.9


@pytest.mark.parametrize("size", [(1000, 130), (97, 1030), (9, 20)])
def test_a_nucleus_gets_the_same_values_alone_as_among_all(trained, size):
    pixels, reader = np.tile(tissue(130), (8, 8, 1))[: size[1], : size[0]], warm_reader(trained[0], "cpu")
    points = np.vstack([np.random.default_rng(0).uniform(0, size, (30, 2)), [0, 0], size])

    def features(some):
        return trained[0].features(reader.read(lambda x, y, right, below: pixels[y:below, x:right], size, some))

    alone = np.vstack([features(point[None]) for point in points[-6:]])
    assert np.abs(features(points)[-6:].astype(int) - alone).max() <= 2


def test_another_network_has_other_features_and_a_damaged_one_is_refused(trained):
    head = trained[0]
    changed = TypesHead(head.card, head.weights | {"network.to_logits.bias": np.zeros(5, np.float32)})
    assert changed.features_digest != head.features_digest
    with pytest.raises(PlutoError, match="damaged"):
        warm_reader(changed, "cpu")


@pytest.mark.parametrize("recipe", [LAYOUT, TRAINING])
def test_half_of_a_network_in_a_recipe_is_refused(folder, recipe):
    with pytest.raises(PlutoError, match="Give both"):
        plan_types(job_of(folder, recipe))


def test_a_block_that_the_backbone_lacks_is_refused(folder):
    with pytest.raises(PlutoError, match="only 12 blocks"):
        NetworkRun(plan_types(job_of(folder, LAYOUT.replace("[1]", "[13]") + TRAINING)))


def test_corrected_labels_or_another_resolution_do_not_resume_the_old_run(tmp_path):
    shutil.rmtree(write_typed_set(tmp_path) / "points")
    job = job_of(tmp_path, LAYOUT + TRAINING)
    first, again, coarser = (run_key(plan_types(job.model_copy(update={"mpp": mpp}))) for mpp in (0.5, 0.5, 0.6))
    for path in (tmp_path / "classes").iterdir():
        Image.fromarray(np.uint8([0, 2, 1])[np.asarray(Image.open(path))]).save(path)
    assert first == again
    assert len({first, coarser, run_key(plan_types(job))}) == 3
