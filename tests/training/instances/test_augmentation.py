"""Made stains and artefacts keep labels true to pixels, and batches come the same however they are loaded."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

from made import discs, write_data_set
from pluto_training.common.datasets import read_samples
from pluto_training.common.loop.fit import Task, fit
from pluto_training.common.loop.loading import load_ahead, usual_workers
from pluto_training.common.loop.muon import Muon
from pluto_training.common.loop.schedule import Schedule
from pluto_training.instances.augmentation.crops import Crops, at_pixels
from pluto_training.instances.augmentation.ki67_stain import recolour_as_ki67
from pluto_training.instances.augmentation.settings import Augmentation
from pluto_training.instances.objectives.hover.batches import HoverBatches
from pluto_training.instances.recipe import InstanceRecipe


@pytest.fixture
def sources(tmp_path):
    return [(1, read_samples(write_data_set(tmp_path / "data"), 0.5))]


def batches(sources, **augmentation):
    return HoverBatches(sources, InstanceRecipe(augmentation=Augmentation(**augmentation)))


def test_copies_of_a_cut_differ_and_each_lines_up_with_its_own_targets(sources):
    pixels, targets, *_ = batches(sources, stain=0, dab=0, twins=0, copies=8)[1]
    assert len(pixels) == len({each.numpy().tobytes() for each in targets}) == 16
    assert len({round(each[0].sum().item()) for each in targets}) == 2
    for picture, (inside, horizontal, vertical, _) in zip(pixels, targets, strict=True):
        assert np.corrcoef(-picture[0].ravel(), inside.ravel())[0, 1] > 0.9
        core = (inside[1:, 1:] == 1) & (inside[:-1, 1:] == 1) & (inside[1:, :-1] == 1)
        assert horizontal.diff(dim=1)[1:][core].median() > 0.05
        assert vertical.diff(dim=0)[:, 1:][core].median() > 0.05


def test_artefacts_take_away_the_labels_of_what_they_hide(sources):
    def draw(share):
        crops = Crops(sources, 0.5, Augmentation(stain=0, dab=0, artefacts=share))
        return crops.draw([96] * 80, np.random.default_rng(0))

    clean, spoilt = ([np.mean(at_pixels(crop.instances) > 0) for crop in draw(share)] for share in (0, 1))
    assert min(clean) > 0.1
    assert min(spoilt) == 0
    assert 0.3 < np.mean(spoilt) / np.mean(clean) < 0.8
    # What is still labelled is still darker than what is right around it.
    for crop in draw(1):
        inside = (at_pixels(crop.instances) > 0) & at_pixels(crop.reviewed)
        beside = np.roll(inside, 3, axis=1) & (at_pixels(crop.instances) == 0)
        if beside.sum() > 100:
            assert np.median(crop.pixels[inside].sum(axis=1)) < np.median(crop.pixels[beside].sum(axis=1))


def test_ki67_spans_barely_blue_nuclei_to_black_ones():
    pixels, instances = discs(np.mgrid[12:96:24, 12:96:24].reshape(2, -1).T, (96, 96))
    contrasts, warmths = [], []
    for seed in range(40):
        made = recolour_as_ki67(pixels, np.zeros(3), instances, 0.5, np.random.default_rng(seed)).astype(float)
        colours = np.array([made[instances == id].mean(axis=0) for id in range(instances.max() + 1)])
        relative = colours[1:] / colours[0]
        contrasts += list(1 - relative.mean(axis=1))
        warmths += list(relative[:, 0] - relative[:, 2])
    assert 0 < np.quantile(contrasts, 0.1) < 0.12
    assert np.quantile(contrasts, 0.97) > 0.8
    assert 0.15 < np.mean(np.array(warmths) > 0) < 0.6


@pytest.mark.parametrize("platform", ["win32", sys.platform])
def test_batches_that_are_loaded_ahead_are_those_of_their_steps(sources, monkeypatch, platform):
    made = batches(sources, ki67=0.5, artefacts=0.5, giants=0.5, hue=0.5, copies=4)
    monkeypatch.setattr("pluto_training.common.loop.loading.sys", type("Platform", (), {"platform": platform}))
    loaded = list(load_ahead(made, range(3, 10), usual_workers(torch.device("meta" if platform == "win32" else "cpu"))))
    assert [batch.step for batch in loaded] == list(range(3, 10))
    assert torch.equal(loaded[-1].pixels, made[9].pixels)


def test_muon_moves_layers_of_one_shape_as_it_would_each_alone():
    gradients = torch.randn(2, 12, 8, 3, 3, generator=torch.Generator().manual_seed(0))
    gradients[1] *= 100

    def moved(some):
        layers = [nn.Parameter(torch.zeros_like(each)) for each in some]
        for layer, gradient in zip(layers, some, strict=True):
            layer.grad = gradient
        Muon(layers, lr=1, weight_decay=0).step()
        return torch.stack(layers).detach()

    together = moved(gradients)
    torch.testing.assert_close(together, torch.cat([moved(gradients[:1]), moved(gradients[1:])]), atol=1e-4, rtol=0)
    strengths = torch.linalg.svdvals(together.flatten(2)) / (0.2 * 72**0.5)
    assert 0.6 < strengths.min() < strengths.max() < 1.3


def test_a_head_trains_alone_within_a_slurm_job_of_several_tasks(tmp_path, monkeypatch):
    for name, value in {"NTASKS": "4", "PROCID": "0", "LOCALID": "0", "NODEID": "0", "JOB_NAME": "tune"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    task = Task(nn.Linear(1, 1), [(torch.ones(1),)] * 3, lambda model, x: {"loss": model(*x).sum()}, lambda _: {}, "")
    steps = []
    fit(task, Schedule(steps=2), tmp_path, torch.device("cpu"), steps.append)
    assert steps[1].loss < steps[0].loss
