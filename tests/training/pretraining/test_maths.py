"""The losses against values that are worked out the long way, and what each network may see."""

import math
import tomllib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from skimage import data
from torch.nn import functional

from made.pretraining import RECIPE
from napari_pluto.models.backbone.vit import resize_patch_kernel
from pluto_training.common.recipe_files import RECIPES_DIR, laid_over, read_recipe_as
from pluto_training.pretraining.data.batches import Batches
from pluto_training.pretraining.data.masks import ibot_mask, mae_kept
from pluto_training.pretraining.losses.dino import dino_loss, teacher_targets
from pluto_training.pretraining.losses.fourier import fourier_loss
from pluto_training.pretraining.losses.ibot import ibot_loss, patch_weights
from pluto_training.pretraining.losses.koleo import koleo_loss
from pluto_training.pretraining.losses.mae import Decoder, hidden_pixels, mae_loss
from pluto_training.pretraining.networks.collapse import Health, vital_signs
from pluto_training.pretraining.networks.learner import Learner
from pluto_training.pretraining.networks.schedules import moment_at
from pluto_training.pretraining.networks.teacher import Targets
from pluto_training.pretraining.processes import join_processes, parts_of_batch
from pluto_training.pretraining.recipe import Losses, PretrainRecipe

TISSUE = data.immunohistochemistry()


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def piece(visit, random, faults):
    top, left = random.integers(400, size=2)
    return TISSUE[top : top + 48, left : left + 48]


def tiny(**changes):
    recipe = PretrainRecipe.model_validate(laid_over(tomllib.loads(RECIPE), changes))
    return Learner(recipe, join_processes(torch.device("cpu"), recipe.schedule.precision)), Batches(piece, recipe)


def learn(learner, batches, step, parts=(range(8),)):
    return learner.learn(step, [batches.make(step, part) for part in parts], len(parts))[0]


@pytest.mark.parametrize(("old", "new"), [(14, 16), (14, 32), (8, 16)])
def test_an_enlarged_patch_keeps_its_token(old, new):
    kernel, patches = normal(5, 3, old, old), normal(4, 3, old, old, seed=1)
    enlarged = functional.interpolate(patches, new, mode="bilinear", antialias=True)
    after = functional.conv2d(enlarged, resize_patch_kernel(kernel, new))
    torch.testing.assert_close(after, functional.conv2d(patches, kernel), atol=2e-3, rtol=0)


def test_with_equal_weights_the_fourier_loss_is_the_pixel_loss():
    painted, truth = normal(2, 3, 24, 24), normal(2, 3, 24, 24, seed=1)
    hidden = hidden_pixels(torch.tensor([[0, 5], [3, 8]]), 3, 8)
    by_hand = ((painted - truth).numpy()[hidden.expand_as(truth).numpy() > 0] ** 2).mean()
    assert mae_loss(painted, truth, hidden).item() == pytest.approx(by_hand, rel=1e-5)
    assert fourier_loss(painted, truth, hidden, 1, 1, 0.25).item() == pytest.approx(by_hand, rel=1e-5)


@pytest.mark.parametrize(("waves", "weight"), [(0, 5), (4, 5), (5, 2), (15, 2)])
def test_a_wave_of_error_takes_the_weight_of_its_band(waves, weight):
    error = torch.cos(torch.arange(32) * waves * 2 * math.pi / 32).expand(1, 3, 32, 32)
    found = fourier_loss(error, torch.zeros_like(error), torch.ones(1, 1, 32, 32), 5, 2, cutoff=0.25)
    assert found.item() == pytest.approx(weight * error.square().mean().item(), rel=1e-4)


@pytest.mark.parametrize("skips_own", [True, False])
def test_dino_agrees_with_a_loop_over_views_and_tiles(skips_own):
    student, teacher, centre = normal(5, 3, 7), normal(2, 3, 7, seed=1), normal(7, seed=2)
    terms = [
        -softmax((teacher[t, tile] - centre).numpy() / 0.4) @ log_softmax(student[s, tile].numpy() / 0.9)
        for t, s, tile in np.ndindex(2, 5, 3)
        if t != s or not skips_own
    ]
    found = dino_loss(student, teacher_targets(teacher, centre, 0.4), 0.9, skips_own)
    assert found.item() == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("visible", [0, 0.5])
def test_ibot_agrees_with_a_loop_over_patches(visible):
    student, targets = normal(3, 4, 7), normal(3, 4, 7, seed=1).softmax(dim=-1)
    hidden = np.array([[1, 0, 0, 0], [0, 0, 0, 0], [1, 1, 0, 1]], bool)
    terms = -(targets.numpy() * log_softmax(student.numpy() / 0.9, axis=-1)).sum(axis=-1)
    by_view = [
        (row[mask].mean() if mask.any() else 0) + visible * row[~mask].mean()
        for row, mask in zip(terms, hidden, strict=True)
    ]
    weights = patch_weights(torch.from_numpy(hidden), visible)
    found = ibot_loss(student[weights > 0], targets[weights > 0], weights[weights > 0], 0.9)
    assert found.item() == pytest.approx(np.mean(by_view), rel=1e-5)


def test_koleo_agrees_with_chords_on_a_circle_and_bears_twins():
    angles = torch.tensor([0.0, 0.2, 1.0, 3.0])
    points = torch.stack([angles.cos(), angles.sin()], dim=1) * torch.tensor([[1.0], [5], [0.1], [2]])
    chords = [2 * math.sin(gap / 2) for gap in (0.2, 0.2, 0.8, 2.0)]
    assert koleo_loss(points).item() == pytest.approx(-np.log(chords).mean(), rel=1e-5)
    twins = torch.ones(2, 3, requires_grad=True)
    koleo_loss(twins).backward()
    assert twins.grad.isfinite().all()


@pytest.mark.parametrize("patch_size", [8, 16])
def test_the_reconstruction_depends_on_no_hidden_pixel(patch_size):
    learner, batches = tiny()
    learner.student.decoder.kernel.data.normal_()
    batch = batches.make(1, range(3), patch_size)
    painted, _, hidden = learner.student.reconstruct(batch)
    assert hidden.mean() == 0.75

    def repainted(where):
        changed = torch.where(where.permute(0, 2, 3, 1), 255 - batch.global_views, batch.global_views)
        return learner.student.reconstruct(batch._replace(global_views=changed))[0]

    assert torch.equal(repainted(hidden > 0), painted)
    assert not torch.allclose(repainted(hidden == 0), painted)


def test_the_teacher_gets_no_gradient_and_only_follows_the_student():
    learner, batches = tiny(schedule={"teacher_momentum": [0.75, 0.75]})
    learn(learner, batches, 1)
    before = {name: each.clone() for name, each in learner.teacher.named_parameters()}
    learn(learner, batches, 2)
    student = dict(learner.student.named_parameters())
    assert all(each.grad is not None and each.grad.any() for each in student.values())
    for name, parameter in learner.teacher.named_parameters():
        assert (parameter.grad, parameter.requires_grad) == (None, False)
        torch.testing.assert_close(parameter, 0.75 * before[name] + 0.25 * student[name])


@pytest.mark.parametrize("turns", range(8))
def test_a_teacher_that_sees_a_turned_tile_answers_for_the_students_patches(turns):
    learner, batches = tiny(views={"teacher": "plain"})
    encoder, batch = learner.teacher.encoder, batches.make(1, range(2), 8)
    # With no blocks, no positions and a flat kernel, a token tells only its own patch's mean colour.
    encoder.vit.blocks = torch.nn.Identity()
    encoder.vit.pos_embed.zero_()
    encoder.vit.patch_embed.proj.weight.copy_(normal(32, 3, 1, 1))
    turned, upright = (learner.teacher.tokens(batch._replace(turns=each))[1] for each in (turns, 0))
    torch.testing.assert_close(turned, upright, atol=1e-3, rtol=0)
    assert not torch.allclose(upright, upright.flip(1), atol=0.01)


@pytest.mark.parametrize("on", ["dino", "ibot", "mae", "fourier"])
def test_a_loss_can_be_the_only_one_and_leaves_no_parameter_idle(on):
    learner, batches = tiny(losses=dict.fromkeys(("dino", "ibot", "koleo", "mae", "fourier"), 0) | {on: 1})
    assert list(learn(learner, batches, 1)) == [on]
    assert all(each.grad is not None for each in learner.student.parameters())


def test_accumulated_gradients_are_those_of_the_whole_batch():
    found = []
    for parts in ([range(8)], [range(3), range(3, 8)]):
        learner, batches = tiny(losses={"koleo": 0})  # Its neighbours are those within a part.
        learn(learner, batches, 1, parts)
        found.append([learner.teacher.centres, *(each.grad for each in learner.student.parameters())])
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-3)


def test_mixed_precision_gives_nearly_the_same_losses():
    whole, mixed = (learn(*tiny(schedule={"precision": each}), 1) for each in ("float32", "bfloat16"))
    assert mixed != whole
    assert mixed == pytest.approx(whole, rel=0.05)


def test_the_decoder_learns_to_paint():
    learner, batches = tiny(losses={"dino": 0, "ibot": 0, "koleo": 0}, schedule={"steps": 40, "base_rate": 0.05})
    batch = batches.make(1, range(8))
    errors = [learner.learn(step, [batch], 1)[0]["mae"] for step in range(1, 41)]
    assert errors[-1] < 0.5 * errors[0]


@given(st.integers(2, 28), st.floats(0, 1), st.integers(0, 1000))
def test_masks_hide_as_much_as_is_asked(grid, ratio, seed):
    losses = Losses(ibot_share=1, ibot_ratios=(ratio, ratio), mae_ratio=min(max(ratio, 0.01), 0.99))
    random = np.random.default_rng(seed)
    assert ibot_mask(grid, losses, random).sum() == max(1, round(ratio * grid**2))
    kept = mae_kept(grid, losses, random)
    assert 0 < len(set(kept)) == len(kept) < grid**2
    assert abs(len(kept) - (1 - losses.mae_ratio) * grid**2) <= 1


@given(st.integers(1, 64), st.integers(0, 500), st.integers(2, 40))
def test_processes_share_a_batch_whole_and_in_as_many_turns(count, more, at_once):
    parts = [parts_of_batch(2 * count + more, at_once, rank, count) for rank in range(count)]
    assert [place for own in parts for part in own for place in part] == list(range(2 * count + more))
    assert len(set(map(len, parts))) == 1
    assert all(2 <= len(part) <= max(4, at_once) for own in parts for part in own)


def test_the_papers_rate_warms_up_for_five_epochs_and_a_trained_encoder_waits_for_its_heads():
    paper = read_recipe_as(PretrainRecipe, RECIPES_DIR / "pretrain-paper.toml")
    rates = [moment_at(step, paper).encoder_rate for step in (1, 3125, 6250, 125_000)]
    peak = 0.002 * math.sqrt(2048 / 1024)
    assert rates == pytest.approx([0, peak / 2, peak, peak / 50], abs=1e-6)
    early = moment_at(10, read_recipe_as(PretrainRecipe, RECIPES_DIR / "pretrain-cpu.toml"))
    assert early.encoder_rate == 0 < early.new_rate


def test_the_alarm_tells_both_kinds_of_collapse_and_is_quiet_otherwise():
    def alarm(tokens, logits):
        health = Health()
        for cls, dino in [(normal(1, 8, 16), 9 * normal(1, 8, 32))] * 30 + [(tokens, logits)] * 80:
            health = health.after(vital_signs(Targets(cls, {"dino": dino.softmax(dim=-1)}, None)).tolist())
        return health.alarm

    assert alarm(normal(1, 8, 16, seed=1), 5 * normal(1, 8, 32, seed=1)) == ""
    assert "same embedding" in alarm(1 + 0.01 * normal(1, 8, 16), 9 * normal(1, 8, 32))
    assert "same prototypes" in alarm(normal(1, 8, 16), 9 * normal(32).expand(1, 8, 32))
    assert "same prototypes" in alarm(normal(1, 8, 16), torch.zeros(1, 8, 32))


@pytest.mark.parametrize("patch_size", [8, 16, 32])
def test_the_decoder_shrinks_its_kernel_as_torch_would_with_no_kernel_that_mps_lacks(patch_size):
    decoder = Decoder(32, 32, 1, largest_patch=32)
    decoder.kernel.data = normal(32, 3, 32, 32)
    decoder.norm.register_forward_hook(lambda *_: torch.eye(32)[:2].flip(0)[None])  # Paints with the first kernel.
    painted = decoder(normal(1, 32), normal(1, 1, 32), torch.zeros(1, 1, dtype=torch.long), 1, patch_size)
    expected = functional.interpolate(decoder.kernel[:1], patch_size, mode="bilinear", antialias=True)
    torch.testing.assert_close(painted, expected)
    steps = [painted.grad_fn]
    for step in steps:
        steps += [before for before, _ in step.next_functions if before and before not in steps]
    assert not any("Upsample" in step.name() for step in steps)
