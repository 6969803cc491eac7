"""Training a nuclei head."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone import Backbone, load_backbone
from napari_pluto.models.cards import DataCredit, HeadCard, WatershedSettings, file_digest
from napari_pluto.models.device import choose_device
from napari_pluto.models.head_file import load_head, save_head
from napari_pluto.models.hover import HoverHead
from napari_pluto.models.segmenter import Segmenter
from pluto_training.crops import Batch, NucleiBatches
from pluto_training.datasets import Sample, read_samples, require_mpp, resample, resize_labels
from pluto_training.hover_targets import hover_losses, twin_loss
from pluto_training.loop import Scores, Step, Task, fit
from pluto_training.metrics import instance_scores, mean_scores
from pluto_training.point_labels import outline_points
from pluto_training.recipe import NucleiRecipe, Source

PATCH_SIZE = 16


@dataclass(frozen=True)
class _Split:
    source: Source
    credit: DataCredit
    training: list[Sample]
    validation: list[Sample]


def train_nuclei(
    data: Path,
    out: Path,
    recipe: NucleiRecipe,
    start_from: Path | None = None,
    device: str = "auto",
    on_step: Callable[[Step], None] = lambda step: None,
) -> HeadCard:
    """Train a head and write it to `out`. The same call carries on from where a stopped one was."""
    chosen = choose_device(device)
    splits = [_split(data, source) for source in recipe.train if source.labels == "outlines"]
    if not any(split.validation for split in splits):
        raise PlutoError("No image is left for validation. Give at least two labelled images.")
    for source in recipe.test:  # A fault in one is told now, not after the run.
        read_samples(data / source.path, source.mpp)
    backbone = load_backbone().to(chosen)
    torch.manual_seed(recipe.schedule.seed)
    if start_from:
        head, start_card = load_head(start_from, backbone)
        recipe = recipe.model_copy(update={"mpp": start_card.mpp, "network": start_card.network})
    else:
        head = HoverHead(recipe.network, PATCH_SIZE, backbone.width)
    head.to(chosen, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for source in recipe.train:
        if source.labels == "points":
            if not start_from:
                raise PlutoError(f"{source.path} has points, and a head must outline them. Give one with --start-from.")
            folder = data / source.path
            samples = outline_points(folder, require_mpp(folder, source.mpp), Segmenter(backbone, head, start_card))
            splits.append(_Split(source, _credit(folder, source, samples), samples, []))
    card = _card(recipe, backbone, splits, start_card if start_from else None)

    def losses(model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        # Rolling the crop moves the window's border into it, at no cost in tokens.
        rows, columns = (pixels // head.patch_size for pixels in batch.seam)
        rolled = batch.pixels.roll((rows * head.patch_size, columns * head.patch_size), dims=(2, 3))
        maps = model(batch.pixels, head.read_tokens(backbone, rolled).roll((-rows, -columns), dims=(2, 3)))
        return hover_losses(maps, batch.targets, batch.reviewed) | {"twins": twin_loss(maps, batch.twins, batch.shift)}

    batches = NucleiBatches([(split.source.weight, split.training) for split in splits], recipe)
    task = Task(head, batches, losses, partial(_validate, backbone, card, splits), metric="pq")
    run_dir = out.with_suffix(".runs") / _run_key(recipe, splits, start_from)
    best, _ = fit(task, recipe.schedule, run_dir, chosen, on_step)
    card = card.model_copy(update={"scores": task.validate(best)})
    save_head(out, best, card)
    return card


def _split(data: Path, source: Source) -> _Split:
    folder = data / source.path
    samples = read_samples(folder, source.mpp)
    if source.validation is None:
        held = {sample.name for sample in samples[1::5]}
    else:
        held = {s.name for s in samples if any(fnmatchcase(s.name, pattern) for pattern in source.validation)}
    training = [sample for sample in samples if sample.name not in held]
    if not any(sample.instances[sample.reviewed].any() for sample in training):
        raise PlutoError(f"{folder} has no labelled nuclei to train on. Add some, or hold out fewer images.")
    validation = [sample for sample in samples if sample.name in held]
    return _Split(source, _credit(folder, source, training), training, validation)


def _credit(folder: Path, source: Source, training: list[Sample]) -> DataCredit:
    return DataCredit(
        name=source.name or folder.resolve().name,
        credit=source.credit,
        licence=source.licence,
        images=len(training),
        labels="outlines" if source.labels == "outlines" else "points, with model-labelled outlines",
    )


def _validate(backbone: Backbone, card: HeadCard, splits: list[_Split], head: HoverHead) -> Scores:
    segmenter = Segmenter(backbone, head, card)

    def score(sample: Sample) -> dict[str, float]:
        found = segmenter.instances(resample(sample, card.mpp).pixels, ((16, 16), (16, 16)))
        return instance_scores(sample.instances, resize_labels(found, sample.instances.shape), sample.reviewed)

    return {f"{s.credit.name} validation": mean_scores(map(score, s.validation)) for s in splits if s.validation}


def _card(recipe: NucleiRecipe, backbone: Backbone, splits: list[_Split], start: HeadCard | None) -> HeadCard:
    credits = [*(start.training_data if start else ()), *(split.credit for split in splits)]
    return HeadCard(
        kind="nuclei",
        architecture="hover",
        description=recipe.description,
        classes=("nucleus",),
        mpp=recipe.mpp,
        patch_size=start.patch_size if start else PATCH_SIZE,
        backbone=backbone.record,
        network=recipe.network,
        watershed=recipe.watershed or (start.watershed if start else WatershedSettings()),
        training_data=tuple(dict.fromkeys(credits)),
        training_steps=recipe.schedule.steps + (start.training_steps if start else 0),
        licence=recipe.licence,
        scores={},
    )


def _run_key(recipe: NucleiRecipe, splits: list[_Split], start_from: Path | None) -> str:
    """Runs share a checkpoint only if all that shapes the weights is the same."""
    digest = hashlib.sha256(recipe.model_dump_json(include={"mpp", "network", "schedule", "augmentation"}).encode())
    digest.update(file_digest(start_from).encode() if start_from else b"")
    for split in splits:
        digest.update(split.source.model_dump_json(include={"mpp", "weight", "validation"}).encode())
        for sample in split.training + split.validation:
            digest.update(sample.pixels.tobytes())
            if split.source.labels == "outlines":  # A head's outlines vary a little with the machine.
                digest.update(sample.instances.tobytes() + sample.reviewed.tobytes())
    return digest.hexdigest()[:12]
