"""Training a head's network, and choosing the features that are stored of what it gives."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from napari_pluto.arrays import Floats
from napari_pluto.errors import Check
from napari_pluto.models.backbone.for_heads import open_backbone
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import APPEARANCE, FEATURES, NETWORK_PREFIX
from napari_pluto.models.cell_types.network import TypesNetwork
from napari_pluto.models.cell_types.network_reader import NetworkReader
from napari_pluto.models.instances.segmenter import load_segmenter
from napari_pluto.models.runtime.device import choose_device
from napari_pluto.models.weights_file import Weights
from pluto_training.cell_types.data import labelled_nuclei_of
from pluto_training.cell_types.features import Reduction, head_weights
from pluto_training.cell_types.job import TypesPlan
from pluto_training.cell_types.network.objective import Objective
from pluto_training.cell_types.network.scenes import Scenes, scene_of
from pluto_training.cell_types.tokens import tokens_at
from pluto_training.common.datasets import Sample
from pluto_training.common.loop.backbone import autocast_on, speed_up
from pluto_training.common.loop.fit import Scores, Step, Task, fit
from pluto_training.common.probe import Examples
from pluto_training.common.scores import type_scores

_SAMPLED_CROPS = 400
"""Enough to find the directions that are steadiest between a crop's stainings."""


class NetworkRun:
    def __init__(self, plan: TypesPlan, check: Check = lambda: None) -> None:
        recipe = plan.recipe
        assert recipe.network is not None
        self.plan, self.training, self.device = plan, recipe.network, choose_device(plan.job.device)
        self.backbone = open_backbone(recipe.backbone)
        speed_up(self.backbone, recipe.tokens.blocks, self.device, recipe.tokens.patch_size)
        segmenter, sources = load_segmenter(find_head("nuclei"), plan.job.device), []
        for part in plan.parts:
            scenes = []
            for sample in part.split.training:
                check()
                scenes.append(scene_of(sample, recipe.tokens.mpp, segmenter))
            sources += [(part.source.weight, scenes)] if scenes else []
        torch.manual_seed(self.training.schedule.seed)
        network = TypesNetwork(recipe.tokens, self.backbone.width)
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.objective = Objective(Scenes(sources, self.device), self.backbone, network, self.training)

    def train(self, runs: Path, on_step: Callable[[Step], None]) -> TypesNetwork:
        """Train, or carry on from this run's checkpoint under `runs`."""
        schedule = self.training.schedule
        task = Task(self.objective.network, range(schedule.steps + 1), self.objective.losses, self._validate, "f1")
        return fit(task, schedule, runs / run_key(self.plan), self.device, on_step)[0]

    def head_weights(self, network: TypesNetwork) -> Weights:
        """The first features are the network's own logits, and the last are what it sees of the stain."""
        classes, (plain, made, twins) = self.plan.classes, self._sampled(network)
        values, count = np.concatenate([made, plain, twins]), len(made) + len(plain)
        mean, variance = values.mean(axis=0), values.var(axis=0)
        deviation = np.sqrt(variance + 1e-3 * np.median(variance) + 1e-8)
        reduction, given = Reduction(mean, np.diag(1 / deviation)[None]), len(classes) + len(APPEARANCE)
        layer = {"weight": np.eye(given, len(mean)) * deviation, "bias": mean[:given]}
        rows = np.arange(len(values))
        examples = Examples(reduction(values), rows % count, rows >= count, np.zeros(count, int))
        weights = head_weights(reduction, layer, examples)

        logits, leans = self._leaning()
        order = np.r_[: len(classes), given:FEATURES, len(classes) : given]
        own = {
            NETWORK_PREFIX + name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().numpy()
            for name, tensor in network.state_dict().items()
        }
        return own | {
            "project": weights["project"][order],
            "shift": weights["shift"][order],
            "weight": (logits @ weights["weight"])[:, order],
            "bias": logits @ weights["bias"] + leans,
        }

    def values_at(self, network: TypesNetwork, sample: Sample, points: Floats) -> Floats:
        with autocast_on(self.device):
            return tokens_at(NetworkReader(self.backbone, network, self.device), sample, points)

    def held_out_scores(self, network: TypesNetwork) -> dict[str, float]:
        truths, answers, classes = [], [], self.plan.classes
        logits, leans = self._leaning()
        for sample in self.plan.held_out:
            points, labels = labelled_nuclei_of(sample)
            truths.append(labels[labels >= 0])
            values = self.values_at(network, sample, points[labels >= 0])[:, : logits.shape[1]]
            answers.append((values @ logits.T + leans).argmax(axis=1))
        return type_scores(np.concatenate(truths), np.concatenate(answers), classes) if sum(map(len, truths)) else {}

    def _leaning(self) -> tuple[Floats, Floats]:
        """The weights and biases that add the recipe's leans to the network's logits, given its first values."""
        recipe, classes = self.plan.recipe, self.plan.classes
        logits = np.eye(len(classes), len(classes) + len(APPEARANCE), dtype=np.float32)
        logits[:, len(classes) + APPEARANCE.index("ihc")] = [recipe.ihc_leans.get(name, 0) for name in classes]
        return logits, np.array([recipe.leans.get(name, 0) for name in classes], np.float32)

    def _validate(self, network: TypesNetwork) -> Scores:
        return {"held out": scores} if (scores := self.held_out_scores(network)) else {}

    @torch.no_grad()
    def _sampled(self, network: TypesNetwork) -> list[Floats]:
        """The values of nuclei in H&E, in made IHC, and in its twins."""
        torch.manual_seed(self.training.schedule.seed)
        schedule, twins, parts = self.training.schedule, self.objective.twins, []
        for _ in range(min(schedule.steps, -(-_SAMPLED_CROPS // schedule.batch_size))):
            batch = self.objective.draw()
            tokens = network.read_tokens(self.backbone, batch.pixels)
            with autocast_on(self.device):
                values = network(batch.pixels, tokens, batch.points).joined()
            kinds = slice(-2 * twins), slice(-2 * twins, -twins), slice(-twins, None)
            parts.append([values[kind][batch.weights[kind] > 0].cpu().numpy() for kind in kinds])
        return [np.concatenate(each) for each in zip(*parts, strict=True)]


def run_key(plan: TypesPlan) -> str:
    """Runs share a checkpoint only if all that shapes the network is the same."""
    settings = plan.recipe.model_dump_json(include={"backbone", "tokens", "network", "train"})
    digest = hashlib.sha256(f"{settings}{plan.classes}".encode())
    for sample in (each for part in plan.parts for each in part.split.training):
        digest.update(repr(sample.mpp).encode())
        for values in (sample.pixels, sample.instances, sample.reviewed, sample.classes):
            digest.update(b"" if values is None else values.tobytes())
    return digest.hexdigest()[:12]
