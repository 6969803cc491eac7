"""A student, its teacher and their optimizer, and one step of learning."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from lightning.fabric import Fabric
from torch import Tensor, nn

from napari_pluto.errors import PlutoError
from napari_pluto.progress import SILENT, Progress
from pluto_training.common.loop.checkpoints import load_checkpoint, save_checkpoint
from pluto_training.pretraining.data.batches import Batch, Batches
from pluto_training.pretraining.networks.collapse import vital_signs
from pluto_training.pretraining.networks.prototypes import PrototypeHead
from pluto_training.pretraining.networks.schedules import moment_at, new_optimizer, tune
from pluto_training.pretraining.networks.starting_point import starting_encoder
from pluto_training.pretraining.networks.student import Student
from pluto_training.pretraining.networks.teacher import Teacher
from pluto_training.pretraining.recipe import PretrainRecipe

_MOST_FITTING_TILES = 1024
_FITTING_SHARE = 0.25
"""The heads are fitted on at most this share of the run's tiles."""


class Learner:
    def __init__(self, recipe: PretrainRecipe, fabric: Fabric) -> None:
        self.recipe, self.fabric = recipe, fabric
        torch.manual_seed(recipe.schedule.seed)
        encoder, self.config = starting_encoder(recipe)
        self.student = Student(encoder, recipe).to(fabric.device).train()
        self.teacher = Teacher(self.student).to(fabric.device)
        self.optimizer = new_optimizer(self.student)
        self._wrapped = fabric.setup_module(self.student)

    def summed(self, values: Tensor) -> Tensor:
        """The sum of the values over all processes."""
        return self.fabric.strategy.all_reduce(values.to(self.fabric.device, copy=True), reduce_op="sum")

    def save(self, path: Path, progress: dict[str, Any]) -> None:
        save_checkpoint(path, {"student": self.student, "teacher": self.teacher}, [self.optimizer], progress)

    def load(self, path: Path) -> dict[str, Any]:
        return load_checkpoint(path, {"student": self.student, "teacher": self.teacher}, [self.optimizer])

    @torch.no_grad()
    def fit_heads(self, batches: Batches, progress: Progress = SILENT) -> None:
        """Fit the heads to a trained encoder's tokens. All processes call this, and all get the first one's heads."""
        schedule, teacher = self.recipe.schedule, self.teacher
        count = max(8, min(_MOST_FITTING_TILES, int(_FITTING_SHARE * schedule.steps * schedule.batch_size)))
        found: dict[str, list[Tensor]] = {"dino": [], "ibot": []}
        for done in range(0, count, schedule.at_once):
            progress.stage("Fitting the heads", done, count)
            places = range(done, min(count, done + schedule.at_once))
            batch = self.fabric.to_device(batches.make(0, places, self.config["usual_patch_size"]))
            with self.fabric.autocast():
                cls, patches = teacher.tokens(batch)
            found["dino"].append(cls.flatten(0, 1))
            found["ibot"].append(patches[:, torch.randperm(patches.shape[1])[:8]].flatten(0, 1))
        for (name, head), centre in zip(self.student.heads.items(), teacher.centres, strict=True):
            tokens = torch.cat(found[name]).float()
            assert isinstance(head, PrototypeHead)
            head.fit(tokens[torch.randperm(len(tokens))])
            centre.copy_(head(tokens).mean(dim=0))
        for tensor in (*self.student.heads.parameters(), teacher.centres):
            tensor.copy_(self.summed(tensor * self.fabric.is_global_zero))
        teacher.heads.load_state_dict(self.student.heads.state_dict())

    def learn(
        self, step: int, parts: Iterable[Batch], turns: int, progress: Progress = SILENT
    ) -> tuple[dict[str, float], list[float]]:
        """The step's losses and vital signs, over all processes. If `progress` stops it, no weight has changed."""
        fabric, weights, moment = self.fabric, self.student.weights, moment_at(step, self.recipe)
        self.optimizer.zero_grad()
        self.teacher.seen.zero_()
        totals = torch.zeros(len(weights) + 2, device=fabric.device)
        for turn, part in enumerate(parts, start=1):
            progress.check()
            torch.manual_seed(hash((self.recipe.schedule.seed, step, fabric.global_rank, turn)) % 2**32)  # Drop path.
            batch = fabric.to_device(part)
            share = len(batch.kept) / self.recipe.schedule.batch_size
            with fabric.autocast():
                targets = self.teacher(batch, moment.temperature)
            with fabric.no_backward_sync(self._wrapped, enabled=turn < turns and fabric.world_size > 1):
                found = self._wrapped(batch, targets)
                losses = torch.stack([found[name] for name in weights])
                # Gradients are averaged over the processes, and the shares already add up to 1.
                fabric.backward(losses @ losses.new_tensor([*weights.values()]) * share * fabric.world_size)
            totals += share * torch.cat([losses.detach(), vital_signs(targets)])
        norm = nn.utils.clip_grad_norm_(self.student.parameters(), self.recipe.schedule.max_gradient_norm)
        *means, spread, information = self.summed(totals).tolist()
        if not norm.isfinite():
            raise PlutoError(f"Pretraining diverged at step {step}. Start again with a lower base_rate.")
        tune(self.optimizer, moment)
        self.optimizer.step()
        self.teacher.follow(self.student, moment.momentum, self.summed)
        return dict(zip(weights, means, strict=True)), [spread, information]
