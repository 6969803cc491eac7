"""A regions job from start to end: resuming, keeping the best held-out step, and judging it."""

import copy
import hashlib
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.colours import class_colours
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.for_heads import backbone_of, open_backbone
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.cards import file_digest
from napari_pluto.models.maps.card import MapCard, read_map_card
from napari_pluto.models.maps.network import MapHead, load_map_head, save_map_head
from napari_pluto.models.runtime.device import choose_device
from pluto_training.common.loop.allocator import keep_freed_memory
from pluto_training.common.loop.checkpoints import load_checkpoint, save_checkpoint
from pluto_training.common.reporter import Reporter, Stopped
from pluto_training.jobs.kind import Outcome
from pluto_training.jobs.verdict import UNSCORED, judge_change
from pluto_training.maps.job import MapPlan, RegionsSettings, plan_regions
from pluto_training.maps.labels import LabelledPicture
from pluto_training.maps.loop import Trainer
from pluto_training.maps.scores import MEAN, overlaps, paired_margin, pooled_dice, shown
from pluto_training.maps.sources import resized

_SCENES, _SCENE_SIDE = 3, 512
_BLOCK_UM = 256
"""Held-out pictures are scored in blocks of this side, which are what an interval resamples."""
_CHECKPOINT_SECONDS = 60
_GPU_STEPS_A_REPORT = 20
"""Reading the loss waits for the GPU."""


def run_job(job: RegionsSettings, reporter: Reporter) -> Outcome:
    """The same call carries on from the last checkpoint."""
    keep_freed_memory()
    plan = plan_regions(job, reporter)
    recipe, start = plan.recipe, read_map_card(plan.start) if plan.start else None
    reporter.stage("Loading the backbone")
    backbone = backbone_of(start.backbone, reporter) if start else open_backbone(recipe.backbone, reporter)
    torch.manual_seed(recipe.seed)
    head, device = _first_head(plan, backbone), choose_device(job.device, reporter)
    trainer = Trainer(backbone, head, plan.parts, recipe, device, is_tuned=start is not None)
    held_out = [each for part in plan.parts for each in part.held_out]

    answers = {}
    # A taught head's answers come from its last layer, which training does without.
    if held_out and start and not start.taught_from and set(recipe.classes) == set(start.classes):
        answers["Before"] = _answers(trainer, held_out, reporter)
        reporter.scores(0, shown(pooled_dice(_counts(held_out, answers["Before"], plan), recipe.classes)))
    checkpoint = reporter.checkpoints / f"{_run_key(plan, backbone)}.safetensors"
    steps = _train(trainer, plan, held_out, checkpoint, reporter)
    trainer.add_offsets()
    if held_out:
        answers["After"] = _answers(trainer, held_out, reporter)
    if not start:
        reporter.stage("Choosing features for teaching")
        trainer.fit_features()

    counts = {view: _counts(held_out, said, plan) for view, said in answers.items()}
    scores = {view: pooled_dice(each, recipe.classes) for view, each in counts.items()}
    save_map_head(reporter.head, trainer.averaged, _card(plan, backbone, steps, scores.get("After")))
    checkpoint.unlink(missing_ok=True)
    colours = np.array([(0, 0, 0), *class_colours(recipe.classes[1:], recipe.colours).values()], np.uint8)
    for number, picture in enumerate(held_out[:_SCENES]):
        views = {view: said[number] for view, said in answers.items()}
        views["Your labels"] = np.where(picture.choices & picture.choices - 1, 0, np.log2(picture.choices)).astype(int)
        reporter.picture(picture.name, {view: _tinted(picture.pixels, said, colours) for view, said in views.items()})
    return _judge(plan, counts, scores)


def _first_head(plan: MapPlan, backbone: Backbone) -> MapHead:
    """A class that the head to start from lacks begins as the mean of its own."""
    head = MapHead(plan.recipe.network, backbone.width, len(plan.recipe.classes))
    if plan.start:
        start, card = load_map_head(plan.start, backbone)
        state, rows = start.state_dict(), [(*card.network_classes, name).index(name) for name in plan.recipe.classes]
        for name in ("to_logits.weight", "to_logits.bias"):
            state[name] = torch.cat([state[name], state[name].mean(dim=0, keepdim=True)])[rows]
        head.load_state_dict(state)
    return head


def _train(trainer: Trainer, plan: MapPlan, held_out: list[LabelledPicture], path: Path, reporter: Reporter) -> int:
    """Leaves the best held-out weights in `averaged`, or else the last. Gives their number of steps."""
    schedule, best = plan.recipe.schedule, copy.deepcopy(trainer.averaged)
    models = {"head": trainer.head, "averaged": trainer.averaged, "best": best}
    state: dict[str, Any] = {"step": 0, "done": 0.0, "seconds": 0.0, "validations": 0, "best": -1.0, "best_step": 0}
    if path.exists():
        state = load_checkpoint(path, models, [trainer.optimiser])
        reporter.note(f"Carrying on from step {state['step']:,}.")
    saved = began = time.monotonic()
    began -= state["seconds"]
    every = 1 if trainer.device.type == "cpu" else _GPU_STEPS_A_REPORT
    try:
        while state["validations"] < schedule.validations:
            if state["done"] >= (state["validations"] + 1) / schedule.validations:
                counts = _counts(held_out, _answers(trainer, held_out, reporter), plan)
                if scores := pooled_dice(counts, plan.recipe.classes):
                    reporter.scores(state["step"], shown(scores))
                if scores.get(MEAN, 0) >= state["best"]:
                    best.load_state_dict(trainer.averaged.state_dict())
                    state |= {"best": scores.get(MEAN, 0), "best_step": state["step"]}
                state["validations"] = int(state["done"] * schedule.validations + 1e-9)
                continue
            step, seconds = state["step"] + 1, time.monotonic() - began
            done = min(1.0, max(step / schedule.steps, seconds / (schedule.most_seconds or np.inf)))
            loss = trainer.step(step, done)
            state |= {"step": step, "done": done, "seconds": seconds}
            if step % every == 0 or done == 1:
                if not loss.isfinite():
                    raise PlutoError("Training has diverged. Give the recipe's schedule a lower rate.")
                reporter.step(step, max(step, round(step / done)), {"loss": loss.item()})
            if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                save_checkpoint(path, models, [trainer.optimiser], state)
                saved = time.monotonic()
    except Stopped:
        save_checkpoint(path, models, [trainer.optimiser], state)
        raise
    trainer.averaged.load_state_dict(best.state_dict())
    return int(state["best_step"])


def _answers(trainer: Trainer, pictures: list[LabelledPicture], reporter: Reporter) -> list[Labels]:
    found = []
    for picture in pictures:
        reporter.check()
        found.append(trainer.probabilities(picture.pixels, picture.mpp).argmax(axis=0).astype(np.uint8))
    return found


def _counts(pictures: list[LabelledPicture], answers: list[Labels], plan: MapPlan) -> list[Labels]:
    counts = []
    for picture, said in zip(pictures, answers, strict=True):
        side = round(_BLOCK_UM / picture.mpp)
        for top, left in product(*(range(0, length, side) for length in said.shape)):
            block = np.s_[top : top + side, left : left + side]
            counts.append(overlaps(said[block], picture.choices[block], len(plan.recipe.classes)))
    return counts


def _judge(plan: MapPlan, counts: dict[str, list[Labels]], scores: dict[str, dict[str, float]]) -> Outcome:
    before, after = scores.get("Before", {}), scores.get("After", {})
    if MEAN not in after:
        return Outcome(verdict=UNSCORED)
    where = f"the held-out part ({plan.about_held_out})"
    verdict, is_worse = f"The new head's Dice is {after[MEAN]:.3f} on {where}.", False
    if plan.start and before:
        margin = paired_margin(counts["Before"], counts["After"], plan.recipe.classes)
        verdict, is_worse = judge_change("Dice", before[MEAN], after[MEAN], margin, where, plan.start.stem)
    return Outcome(verdict=verdict, is_worse=is_worse, before=shown(before), after=shown(after))


def _run_key(plan: MapPlan, backbone: Backbone) -> str:
    """Runs share a checkpoint only if all that shapes the weights is the same."""
    recipe = plan.recipe.model_dump_json(exclude={"description", "licence", "limits", "colours", "offsets"})
    digest = hashlib.sha256(f"{recipe}{backbone.record.fingerprint}{plan.start and file_digest(plan.start)}".encode())
    for picture in (each for part in plan.parts for each in part.training + part.held_out):
        digest.update(picture.pixels.tobytes() + picture.choices.tobytes() + repr(picture.mpp).encode())
    return digest.hexdigest()[:12]


def _tinted(pixels: Pixels, classes: Labels, colours: Pixels) -> Pixels:
    tinted = np.where(classes[..., None] > 0, 0.6 * pixels + 0.4 * colours[classes], pixels).astype(np.uint8)
    return resized(tinted, _SCENE_SIDE / max(classes.shape))


def _card(plan: MapPlan, backbone: Backbone, steps: int, held_out: dict[str, float] | None) -> MapCard:
    recipe, start = plan.recipe, read_map_card(plan.start) if plan.start else None
    parts = [part for part in plan.parts if part.training]
    # A source that is learnt again is credited once.
    credits = {each.name: each for each in (*(start.training_data if start else ()), *(p.credit() for p in parts))}
    how = f"Fine-tuned from {plan.start.stem}" if plan.start else "Trained"
    return MapCard(
        description=recipe.description or f"{how} on {' and '.join(part.name for part in parts)}.",
        classes=recipe.classes,
        colours=recipe.colours,
        network=recipe.network,
        backbone=backbone.record,
        training_steps=steps + (start.training_steps if start else 0),
        training_data=tuple(credits.values()),
        licence=start.licence if start and recipe.licence == "unstated" else recipe.licence,
        limits=recipe.limits,
        scores={"held out": held_out} if held_out else {},
    )
