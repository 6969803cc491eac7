"""The training loop of dense heads: Fabric, checkpoints, exact resume, and the best by validation."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from napari_pluto.errors import PlutoError
from napari_pluto.models.runtime.device import has_bfloat16
from pluto_training.common.loop.allocator import keep_freed_memory
from pluto_training.common.loop.checkpoints import load_checkpoint, save_checkpoint
from pluto_training.common.loop.loading import load_ahead, usual_workers
from pluto_training.common.loop.muon import Muon
from pluto_training.common.loop.schedule import Schedule
from pluto_training.common.reporter import Reporter

CHECKPOINT_SECONDS = 60
_UNTRAINED_RATE = 0.004
Model = TypeVar("Model", bound=nn.Module)
Scores = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Task(Generic[Model]):
    """What is particular to one kind of head."""

    model: Model
    batches: Any
    """`batches[step]` is a tuple of tensors, and always the same one."""
    losses: Callable[[nn.Module, Any], dict[str, Tensor]]
    validate: Callable[[Model], Scores]
    """Metrics for each validation set."""
    metric: str
    """The metric whose mean over those sets picks the best model."""
    untrained: frozenset[str] = frozenset()
    """The names of parameters that are new in a trained model. They learn faster than the rest."""


@dataclass(frozen=True)
class Step:
    number: int
    total: int
    loss: float
    validation: Scores | None


def fit(
    task: Task[Model],
    schedule: Schedule,
    run_dir: Path,
    device: torch.device,
    on_step: Callable[[Step], None],
) -> tuple[Model, Scores]:
    """Train, or carry on from the checkpoint in `run_dir`. Returns the best model and its scores."""
    keep_freed_memory()
    fabric = _fabric(device)
    model = task.model.to(device)
    averaged, best = copy.deepcopy(model).eval(), copy.deepcopy(model).eval()
    # A few images are soon learnt by heart, so a fine-tuned head is pulled back towards its starting weights.
    anchors = {
        name: value.clone()
        for name, value in model.state_dict().items()
        if schedule.anchor and value.is_floating_point() and name not in task.untrained
    }
    models = {"model": model, "averaged": averaged, "best": best}
    optimizers = _optimizers(model, schedule, task.untrained)
    checkpoint = run_dir / "checkpoint.safetensors"
    progress: dict[str, Any] = {"step": 0, "best": None, "scores": {}, "history": []}
    if checkpoint.exists():
        progress = load_checkpoint(checkpoint, models, optimizers)

    wrapped, *steppers = fabric.setup(model.train(), *optimizers)
    # Anchored batch norms keep their statistics, since those of a few images do not hold for the next ones.
    for name, layer in model.named_modules():
        if f"{name}.running_mean" in anchors:
            layer.eval()
    steps = range(progress["step"] + 1, schedule.steps + 1)
    saved_at = time.monotonic()
    batches = load_ahead(task.batches, steps, usual_workers(device), pin_memory=device.type == "cuda")
    for step, batch in zip(steps, batches, strict=True):
        torch.manual_seed(schedule.seed << 32 | step)  # Some losses sample, and must do so alike after a resume.
        loss = torch.stack(list(task.losses(wrapped, fabric.to_device(batch)).values())).sum()
        if not loss.isfinite():
            raise PlutoError(f"Training diverged at step {step}. Lower the recipe's learning_rate.")
        fabric.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), schedule.max_gradient_norm)
        for stepper in steppers:
            for group in stepper.param_groups:
                group["lr"] = group["peak_lr"] * _rate_factor(step / schedule.steps)
            stepper.step()
            stepper.zero_grad()
        _blend(averaged, model, weight=min(1.0, max(10 / step, 30 / schedule.steps)))

        scores = None
        if step * schedule.validations % schedule.steps < schedule.validations:
            scores = task.validate(candidate := _anchored(averaged, anchors, schedule.anchor))
            mean = sum(metrics.get(task.metric, 0) for metrics in scores.values()) / max(1, len(scores))
            progress["history"].append({"step": step, "scores": scores})
            if schedule.keep == "last" or progress["best"] is None or mean >= progress["best"]:
                progress |= {"best": mean, "scores": scores}
                best.load_state_dict(candidate.state_dict())
        is_due = True  # Also if `on_step` stops the run.
        try:
            on_step(Step(step, schedule.steps, loss.item(), scores))
            is_due = scores is not None or time.monotonic() - saved_at > CHECKPOINT_SECONDS
        finally:
            if is_due:
                save_checkpoint(checkpoint, models, optimizers, progress | {"step": step})
                saved_at = time.monotonic()
    return best, progress["scores"]


def report_to(
    reporter: Reporter, named: Callable[[Mapping[str, float]], dict[str, float]], title: str = "Training"
) -> Callable[[Step], None]:
    """An `on_step` for `fit`. `named` gives the scores to show, under the names that users see."""

    def on_step(step: Step) -> None:
        try:
            reporter.step(step.number, step.total, {"Loss": step.loss}, title)
        finally:  # A stop must not lose the scores of its own step.
            reporter.validation(step.number, {name: named(each) for name, each in (step.validation or {}).items()})

    return on_step


def _fabric(device: torch.device) -> Fabric:
    # Unlike float16, bfloat16 needs no loss scaling, which two optimizers would have to share.
    precision: Literal["bf16-mixed", "32-true"] = "bf16-mixed" if has_bfloat16(device) else "32-true"
    devices = [device.index] if device.type == "cuda" else 1
    # The environment is named, or Fabric would take a SLURM job's other tasks for its own.
    return Fabric(accelerator=device.type, devices=devices, precision=precision, plugins=LightningEnvironment())


def _optimizers(model: nn.Module, schedule: Schedule, untrained: frozenset[str]) -> list[Optimizer]:
    """The chosen one for the hidden layers' matrices; AdamW for the thin first and last layers, and for vectors."""
    # Muon's steps are as large as AdamW's, but it bears larger ones.
    quick = max(schedule.learning_rate, _UNTRAINED_RATE / (1 if schedule.optimizer == "muon" else 4))

    def groups(hidden: bool) -> list[dict[str, Any]]:
        by_rate = defaultdict(list)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad and hidden == (parameter.ndim > 1 and min(parameter.shape[:2]) >= 8):
                by_rate[quick if name in untrained else schedule.learning_rate].append(parameter)
        return [{"params": parameters, "peak_lr": rate} for rate, parameters in by_rate.items()]

    for_matrices = Muon if schedule.optimizer == "muon" else AdamW
    parts = [(AdamW, groups(hidden=False), 0.0), (for_matrices, groups(hidden=True), schedule.weight_decay)]
    return [make(some, lr=schedule.learning_rate, weight_decay=decay) for make, some, decay in parts if some]


def _rate_factor(done: float) -> float:
    """A short warm-up, a plateau, and a straight fall over the last two thirds."""
    return min(done / 0.02, 1.0, 0.02 + 1.5 * (1 - done))


def _anchored(model: Model, anchors: dict[str, Tensor], share: float) -> Model:
    state = (pulled := copy.deepcopy(model)).state_dict()
    for name, start in anchors.items():
        state[name].lerp_(start, share)
    return pulled


@torch.no_grad()
def _blend(averaged: nn.Module, model: nn.Module, weight: float) -> None:
    pairs = list(zip(averaged.state_dict().values(), model.state_dict().values(), strict=True))
    # One call for all, since a GPU would spend longer on starting a kernel for each than on the step's convolutions.
    olds, news = zip(*((old, new) for old, new in pairs if old.is_floating_point()), strict=True)
    torch._foreach_lerp_(olds, news, weight)
    for old, new in pairs:
        if not old.is_floating_point():
            old.copy_(new)
