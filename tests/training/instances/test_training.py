import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from made import discs, tissue, write_data_set
from napari_pluto import PlutoError
from napari_pluto.models.cards import find_head
from pluto_training.common.datasets import read_samples
from pluto_training.common.loop.fit import Step, Task, fit, report_to
from pluto_training.common.loop.schedule import Schedule
from pluto_training.common.recipe_files import RECIPES_DIR
from pluto_training.common.reporter import Stopped
from pluto_training.common.stains import through_camera
from pluto_training.instances.objectives.hover.batches import HoverBatches
from pluto_training.instances.objectives.hover.targets import hover_losses, twin_loss
from pluto_training.instances.point_labels import reconcile
from pluto_training.instances.recipe import Augmentation, InstanceRecipe, Source, read_recipe
from pluto_training.instances.run import train_instances
from pluto_training.jobs.folder_reporter import FolderReporter
from pluto_training.jobs.history import Curve, History
from windows_rules import refuse_to_move_open_files


def recipe(steps, *sources):
    schedule = Schedule(steps=steps, batch_size=2, validations=2)
    return InstanceRecipe(schedule=schedule, train=(Source(mpp=0.5), *sources))


@pytest.fixture
def folder(tmp_path):
    return write_data_set(tmp_path / "data")


def test_transparent_pixels_are_learnt_as_the_glass_that_a_slide_shows(folder):
    path = min((folder / "images").iterdir())
    pixels = np.array(Image.open(path).convert("RGBA"))
    pixels[:10] = 0
    Image.fromarray(pixels).save(path)
    learnt = read_samples(folder, 0.5)[0].pixels
    assert (learnt[:10] == 255).all()
    assert np.array_equal(learnt[10:], pixels[10:, :, :3])


def test_a_new_head_learns(folder, tmp_path):
    card = train_instances(folder, tmp_path / "a.safetensors", recipe(60), device="cpu")
    assert card.scores["data validation"]["pq"] > 0.6


def test_a_resumed_run_ends_with_the_same_weights(folder, tmp_path, monkeypatch):
    def stop(step):
        if step.number == 4:
            raise KeyboardInterrupt

    train_instances(folder, tmp_path / "a.safetensors", recipe(6), device="cpu")
    with pytest.raises(KeyboardInterrupt):
        train_instances(folder, tmp_path / "b.safetensors", recipe(6), device="cpu", on_step=stop)
    assert not (tmp_path / "b.safetensors").exists()
    refuse_to_move_open_files(monkeypatch)
    steps = []
    train_instances(folder, tmp_path / "b.safetensors", recipe(6), device="cpu", on_step=steps.append)
    assert [step.number for step in steps] == [5, 6]
    torch.testing.assert_close(load_file(tmp_path / "a.safetensors"), load_file(tmp_path / "b.safetensors"))


def test_the_loop_returns_the_best_model_and_not_the_last(tmp_path):
    seen = []

    def validate(model):
        seen.append(model.weight.item())
        return {"set": {"score": [0.1, 0.9, 0.5][len(seen) - 1]}}

    task = Task(nn.Linear(1, 1), [(torch.ones(1),)] * 7, lambda model, x: {"loss": model(*x).sum()}, validate, "score")
    best, scores = fit(task, Schedule(steps=6, validations=3), tmp_path, torch.device("cpu"), lambda step: None)
    assert best.weight.item() == seen[1] != seen[2]
    assert scores == {"set": {"score": 0.9}}


def test_a_stop_keeps_the_scores_of_its_own_step(tmp_path):
    (reporter := FolderReporter(tmp_path)).stopping.set()
    with pytest.raises(Stopped):
        report_to(reporter, dict)(Step(3, 9, 0.1, {"held out": {"F1": 0.5}}))
    (history := History(tmp_path)).read()
    assert history.scores == {"F1": Curve([3], [0.5])}


def test_crops_line_up_with_their_targets(folder):
    plain = InstanceRecipe(augmentation=Augmentation(stain=0, dab=0))
    pixels, targets, *_ = HoverBatches([(1, read_samples(folder, 0.5))], plain)[1]
    darkness = -pixels[:, 0]

    def agreement(shift):
        return np.corrcoef(darkness.roll(shift, (1, 2)).ravel(), targets[:, 0].ravel())[0, 1]

    assert agreement((0, 0)) > 0.97
    assert agreement((1, 0)) == pytest.approx(agreement((-1, 0)), abs=0.005)
    assert agreement((0, 1)) == pytest.approx(agreement((0, -1)), abs=0.005)


def test_a_camera_softens_and_warms_a_picture_and_moves_nothing():
    pixels = tissue(128)
    seen = np.array([through_camera(pixels, 0.5, np.random.default_rng(seed)) for seed in range(20)], float)
    assert np.abs(np.diff(seen, axis=1)).mean() < 0.7 * np.abs(np.diff(pixels.astype(float), axis=0)).mean()
    assert seen[..., 2].mean() / seen[..., 0].mean() < pixels[..., 2].mean() / pixels[..., 0].mean()
    likeness = [np.corrcoef(np.roll(pixels, shift, 0).ravel(), seen.mean(axis=0).ravel())[0, 1] for shift in (-1, 0, 1)]
    assert np.argmax(likeness) == 1


def test_twins_show_the_same_tissue(folder):
    batch = HoverBatches([(1, read_samples(folder, 0.5))], InstanceRecipe())[1]
    assert twin_loss(batch.targets, batch.twins, batch.shift) == 0
    assert twin_loss(batch.targets, batch.twins, (0, 0)) > 0


def test_pixels_that_are_not_reviewed_give_no_gradient():
    maps, reviewed = torch.randn(1, 4, 8, 8, requires_grad=True), torch.ones(1, 8, 8)
    reviewed[..., 4:] = 0
    sum(hover_losses(maps, torch.rand(1, 4, 8, 8), reviewed).values()).backward()
    assert maps.grad[..., :4].all()
    assert not maps.grad[..., 4:].any()


def test_points_split_merged_nuclei_and_leave_disagreements_out():
    _, found = discs([(30, 30), (48, 30), (100, 30), (100, 90)], (120, 140), radius=10)
    found = np.array([0, 1, 1, 2, 3])[found]
    points = np.array([(30, 30), (30, 48), (30, 100), (90, 30)], float)
    instances, reviewed = reconcile(found, (found > 0) * 1.0, (found > 0) * 1.0, points, mpp=0.25)
    assert len({0, instances[30, 25], instances[30, 53], instances[30, 100]}) == 4
    assert reviewed[[30, 30, 60, 90, 90], [30, 100, 70, 100, 30]].tolist() == [True, True, True, False, False]


def test_points_need_a_head_and_are_credited_as_model_labelled(folder, tmp_path):
    (folder / "points").mkdir()
    for number in range(3):
        (folder / "points" / f"{number}.csv").write_text("X;Y\n16;16\n38,5;38\n")
    settings = recipe(1, Source(mpp=0.5, labels="points"))
    with pytest.raises(PlutoError, match="start_from="):
        train_instances(folder, tmp_path / "a.safetensors", settings)
    card = train_instances(folder, tmp_path / "a.safetensors", settings, find_head("nuclei"))
    assert "model-labelled" in card.training_data[-1].labels


def test_faults_in_a_data_set_are_named(folder):
    mask = folder / "instances" / "0.png"
    Image.fromarray((np.asarray(Image.open(mask)) > 0).astype(np.uint8) * 255).save(mask)
    with pytest.warns(UserWarning, match="binary mask"):
        assert read_samples(folder, 0.5)[0].instances.max() == 16
    with pytest.raises(PlutoError, match="with mpp="):
        read_samples(folder, None)
    Image.new("L", (5, 5)).save(mask)
    with pytest.raises(PlutoError, match="5 × 5 px"):
        read_samples(folder, 0.5)
    mask.unlink()
    with pytest.raises(PlutoError, match="no labels"):
        read_samples(folder, 0.5)


def test_shipped_recipes_never_train_on_test_data():
    recipes = [read_recipe(path) for name in ("nuclei", "glands") for path in RECIPES_DIR.glob(f"{name}*.toml")]
    assert {source.path.rsplit("/", 1)[1] for each in recipes for source in each.train} == {"train"}


def test_a_misspelt_setting_is_named(tmp_path):
    (tmp_path / "r.toml").write_text("[schedule]\nstep = 5")
    with pytest.raises(PlutoError, match=r"schedule\.step"):
        read_recipe(tmp_path / "r.toml")
