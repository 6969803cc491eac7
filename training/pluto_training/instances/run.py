"""Training a head that outlines nuclei or glands, of any architecture, from nothing or from another head."""

from collections.abc import Callable
from pathlib import Path

import torch

from napari_pluto.errors import Check, PlutoError
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE
from napari_pluto.models.backbone.for_heads import backbone_of, open_backbone
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.cards import DataCredit
from napari_pluto.models.instances.card import HeadCard, WatershedSettings, read_card
from napari_pluto.models.instances.head_file import InstanceHead, load_head, new_head, save_head
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.models.runtime.device import choose_device
from napari_pluto.progress import SILENT, Progress
from pluto_training.common.datasets import Sample, fingerprint, require_mpp
from pluto_training.common.hold_out import Split
from pluto_training.common.loop.backbone import require_blocks
from pluto_training.common.loop.fit import Scores, Step, Task, fit
from pluto_training.instances.objectives.objective import objective_for
from pluto_training.instances.point_labels import outline_points
from pluto_training.instances.recipe import InstanceRecipe, inherited
from pluto_training.instances.run_key import run_key
from pluto_training.instances.scoring.metrics import mean_scores
from pluto_training.instances.scoring.validation import Found, at_most, find, score
from pluto_training.instances.thresholds import fit_thresholds
from pluto_training.instances.training_data import Part, read_training_data

_VALIDATION_PIXELS = 1e6
"""At the head's mpp, for each source that does not name its own validation images."""
_MOST_FINGERPRINTS = 5000


class InstanceRun:
    """The data and networks of one run. Whatever is wrong with the data is told before a network is loaded."""

    def __init__(
        self, data: Path, recipe: InstanceRecipe, start_from: Path | None, device: str, progress: Progress = SILENT
    ) -> None:
        start_card = read_card(start_from) if start_from else None
        if recipe.schedule.anchor and not start_from:
            raise PlutoError("The recipe's anchor is for fine-tuning. Remove it, or start from a head.")
        self.recipe = inherited(recipe, start_card) if start_card else recipe
        self.device = choose_device(device, progress)
        self.data = read_training_data(data, self.recipe, start_card, progress)
        old = backbone_of(start_card.backbone, progress).for_training_on(self.device) if start_card else None
        if old and not recipe.backbone:
            self.backbone = old
        else:
            self.backbone = open_backbone(recipe.backbone or DEFAULT_BACKBONE, progress).for_training_on(self.device)
        if old and old.width != self.backbone.width:
            raise PlutoError(
                f"{recipe.backbone} has another width than the head's own backbone. Train a new head on it."
            )
        require_blocks(self.backbone, self.recipe.network.blocks)
        self.start: Segmenter | None = None
        self.parts = list(self.data.parts)
        if start_from and start_card and old:
            self.start = Segmenter(old, load_head(start_from, old)[0].to(self.device), start_card)
            self.parts += _outlined_points(data, self.recipe, self.start)
        self.card = _card(self.recipe, self.backbone, self.parts, self.data.classes, start_card)
        self.validation = {
            f"{part.name} validation": _validation_samples(part, self.card.mpp)
            for part in self.parts
            if part.split.held_out
        }
        self.key = run_key(self.recipe, self.parts, self.data.classes, start_from, self.backbone.record.fingerprint)

    def train(
        self, runs: Path, on_step: Callable[[Step], None], check: Check = lambda: None, metric: str = "pq"
    ) -> Segmenter:
        """Train, or resume from this run's checkpoint under `runs`. `check` can stop the fit of thresholds.

        The step and the thresholds that are kept are those with the best held-out `metric`.
        """
        torch.manual_seed(self.recipe.schedule.seed)
        head = new_head(self.card, self.backbone)
        untrained = _carry_over(self.start, head, self.card.classes) if self.start else frozenset[str]()
        head.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        sources = [(part.source.weight, part.split.training) for part in self.parts]
        objective = objective_for(head, self.backbone, self.card, sources, self.recipe)

        def validate(model: InstanceHead) -> Scores:
            return self.validate(Segmenter(self.backbone, model, self.card))

        task = Task(head, objective.batches, objective.losses, validate, metric, untrained)
        head, scores = fit(task, self.recipe.schedule, runs / self.key, self.device, on_step)
        trained = Segmenter(self.backbone, head, self.card)
        if not self.start or self.recipe.watershed or self.card.architecture != "hover":
            return trained
        # Fitted on the held-out images, four thresholds would follow their chance features, and flatter the score.
        samples = [sample for part in self.data.parts for sample in part.split.training]
        card = self.card.model_copy(update={"watershed": fit_thresholds(trained, samples, check)})
        fitted = Segmenter(self.backbone, head, card)
        if card == self.card or not scores:
            return fitted
        old, new = (mean_scores(each.values()).get(metric, 0) for each in (scores, self.validate(fitted, check)))
        return fitted if new >= old else trained

    def validate(self, segmenter: Segmenter, check: Check = lambda: None) -> Scores:
        return self.scores_of(self.find_held_out(segmenter, check), segmenter.card)

    def find_held_out(self, segmenter: Segmenter, check: Check = lambda: None) -> dict[str, list[Found]]:
        return {name: [find(segmenter, each, check) for each in samples] for name, samples in self.validation.items()}

    def scores_of(self, found: dict[str, list[Found]], card: HeadCard) -> Scores:
        """Classes are scored only if the head's classes are those of this run."""
        classes = self.card.classes if card.classes == self.card.classes else ()
        return {
            name: mean_scores(score(*pair, classes) for pair in zip(samples, found[name], strict=True))
            for name, samples in self.validation.items()
        }


def _outlined_points(data: Path, recipe: InstanceRecipe, start: Segmenter) -> list[Part]:
    parts = []
    for source in recipe.train:
        if source.labels == "points":
            folder = data / source.path
            samples = outline_points(folder, require_mpp(folder, source.mpp), start)
            parts.append(Part(source, source.name_under(data), Split(samples, [], "nothing")))
    return parts


def _validation_samples(part: Part, mpp: float) -> list[Sample]:
    held_out = part.split.held_out
    return held_out if part.source.validation else at_most(held_out, _VALIDATION_PIXELS, mpp)


def _carry_over(start: Segmenter, head: InstanceHead, classes: tuple[str, ...]) -> frozenset[str]:
    """Copy the weights, matching classes by name. Returns the names of the weights that were not all copied."""
    old, new = start.head.state_dict(), head.state_dict()
    untrained = new.keys() - old.keys()
    for name in new.keys() & old.keys():
        if not name.startswith(head.CLASS_LAYER):
            new[name].copy_(old[name])
            continue
        for row, label in enumerate(classes):
            if label in start.card.classes:
                new[name][row] = old[name][start.card.classes.index(label)]
            else:
                untrained.add(name)
    return frozenset(untrained)


def _card(
    recipe: InstanceRecipe, backbone: Backbone, parts: list[Part], classes: tuple[str, ...], start: HeadCard | None
) -> HeadCard:
    own = [*map(_credit, parts)]
    # Some heads record no fingerprints, and their data should not be listed twice for that.
    bare = {each.model_copy(update={"fingerprints": ()}) for each in own}
    credits = [*(each for each in (start.training_data if start else ()) if each not in bare), *own]
    return HeadCard(
        kind=recipe.kind,
        architecture=recipe.architecture,
        description=recipe.description,
        classes=classes,
        mpp=recipe.mpp,
        patch_size=recipe.patch_size,
        backbone=backbone.record,
        network=recipe.network,
        watershed=recipe.watershed or (start.watershed if start else WatershedSettings()),
        training_data=tuple(dict.fromkeys(credits)),
        training_steps=recipe.schedule.steps + (start.training_steps if start else 0),
        licence=recipe.licence,
        scores={},
    )


def _credit(part: Part) -> DataCredit:
    labels = "outlines" if part.source.labels == "outlines" else "points, with model-labelled outlines"
    learnt = part.split.training
    return part.source.credited(part.name, len(learnt), labels, map(fingerprint, learnt[:_MOST_FINGERPRINTS]))


def train_instances(
    data: Path,
    out: Path,
    recipe: InstanceRecipe,
    start_from: Path | None = None,
    device: str = "auto",
    on_step: Callable[[Step], None] = lambda step: None,
) -> HeadCard:
    """Train a head and write it to `out`. The same call carries on from where a stopped one was."""
    runs = out.with_suffix(".runs")
    run = InstanceRun(data, recipe, start_from, device)
    trained = run.train(runs, on_step)
    card = trained.card.model_copy(update={"scores": run.validate(trained)})
    save_head(out, trained.head, card)
    return card
