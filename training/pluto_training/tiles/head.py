"""Training and scoring a tile head, from folders of pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings, backbone_identity
from napari_pluto.models.heads.classifier import Classifier, ClassifierCard, load_classifier, require_same_backbone
from napari_pluto.models.heads.known_tissue import fit_known_tissue
from napari_pluto.models.heads.linear_fit import damping_of
from napari_pluto.models.heads.organs import organ_reader
from napari_pluto.models.weights_file import Weights
from napari_pluto.progress import SILENT, Progress
from pluto_training.common.probe import Examples, Probe, choose_penalty, gather, picture_probabilities
from pluto_training.common.reporter import UNREPORTED, Reporter
from pluto_training.common.scores import class_scores
from pluto_training.tiles.features import ORIGINAL, Copy, embed_tiles, laboratory_copies
from pluto_training.tiles.folders import TileFolder, pictures_mpp, read_tile_folder
from pluto_training.tiles.more_sources import mostly_masked
from pluto_training.tiles.pictures import check_pictures
from pluto_training.tiles.plan import TilePlan


@dataclass(frozen=True)
class HeldOut:
    """The held-out pictures that chose the penalty, with their predictions."""

    pictures: tuple[Path, ...]
    labels: Labels
    after: Floats
    """(pictures, C)"""
    before: Floats | None
    """(pictures, the classes of the head that training started from)"""


def fit_tiles(plan: TilePlan, device: str, reporter: Reporter = UNREPORTED) -> tuple[Classifier, HeldOut | None]:
    recipe, start, train, settings, others = plan.recipe, plan.start, plan.train, plan.settings, list(plan.others)
    pictures = train.pictures + (others[0][0].pictures if recipe.validation else ())
    embed = partial(_embed, settings=settings, device=device, progress=reporter)
    copies = [*(Copy(number + 1) for number in range(recipe.copies)), *laboratory_copies(recipe.laboratories)]
    examples = embed(train, plan.mpp, copies)
    pooled = examples.joined(embed(*others.pop(0), ())) if recipe.validation else examples
    changes = [examples.changes()]
    for extra, (folder, folder_mpp) in zip(recipe.more, plan.more, strict=True):
        more = embed(folder, folder_mpp, laboratory_copies(extra.laboratories), most=extra.most)
        changes.append(more.changes())
        if extra.masks:
            is_used = mostly_masked(folder.pictures, plan.data / extra.masks, folder_mpp, settings, extra.most)
            if len(is_used) != np.count_nonzero(~more.is_copy):
                raise PlutoError(f"The masks in {extra.masks} differ in size from their pictures. Correct them.")
            more = more.only(np.tile(is_used, 1 + extra.laboratories))
        examples, pooled = examples.joined(more), pooled.joined(more)
    is_steadied = recipe.steadiness and any(map(len, changes))
    damping = damping_of(examples.features, np.concatenate(changes), recipe.steadiness) if is_steadied else None
    first = _start_weights(start, train.classes, reporter) if start else None
    probe = Probe(len(train.classes), recipe.steps, first, damping)
    folds = np.pad(plan.folds, (0, len(pooled.labels) - len(plan.folds)), constant_values=-1)
    name = recipe.train.name_under(plan.data)
    penalty, scores, held_out = float(np.median(recipe.penalties)), {}, None
    if (held := folds >= 0).any():
        best = choose_penalty(probe, pooled, folds, recipe.penalties, reporter)
        penalty, scores[f"{name} {plan.split}"] = best.penalty, best.scores
        before = picture_probabilities(start.weights, pooled)[held] if start else None
        held_out = HeldOut(tuple(compress(pictures, held)), pooled.labels[held], best.probabilities, before)
    weights = probe.fit(examples, np.ones(len(examples.labels), bool), penalty)
    for source, (folder, folder_mpp) in zip(recipe.test, others, strict=True):
        probabilities = picture_probabilities(weights, embed(folder, folder_mpp, ()))
        scores[f"{source.name or source.path} test"] = class_scores(folder.labels, probabilities)

    sources = zip((recipe.train, *recipe.more), (train, *(folder for folder, _ in plan.more)), strict=True)
    credits = [source.credited(source.name_under(plan.data), len(folder.labels), "tiles") for source, folder in sources]
    card = ClassifierCard(
        kind="tiles",
        **recipe.model_dump(include={"description", "licence", "limits"}),
        tissue=recipe.tissue or (start.card.tissue if start else ""),
        classes=train.classes,
        aliases={folder: class_name for folder, class_name in plan.aliases.items() if class_name in train.classes},
        embedding=settings,
        backbone_identity=backbone_identity(settings.backbone),
        training_data=tuple(dict.fromkeys([*(start.card.training_data if start else ()), *credits])),
        scores=scores,
    )
    reader = organ_reader(settings, card.backbone_identity)
    known = fit_known_tissue(examples.features, reader, examples.labels[examples.owners], recipe.tolerance)
    return Classifier(card, weights | known), held_out


def evaluate_head(
    path: Path, data: Path, progress: Progress = SILENT, mpp: float | None = None, device: str = "auto"
) -> dict[str, float]:
    """Balanced accuracy, AUROC and F1, and how many `images` there were."""
    head = load_classifier(path)
    folder = read_tile_folder(data, head.card.aliases, head.card.classes, progress)
    mpp = pictures_mpp(data, mpp)
    check_pictures(folder.pictures, mpp, head.card.embedding, progress)
    require_same_backbone(head.card)
    examples = _embed(folder, mpp, (), head.card.embedding, device, progress)
    return class_scores(folder.labels, picture_probabilities(head.weights, examples)) | {"images": len(folder.labels)}


def _embed(
    folder: TileFolder,
    mpp: float,
    copies: Sequence[Copy],
    settings: EmbeddingSettings,
    device: str,
    progress: Progress,
    most: int | None = None,
) -> Examples:
    stages = {f"Embedding {folder.path.resolve().name}": ORIGINAL}
    stages |= {f"Embedding copy {number} of {len(copies)}": copy for number, copy in enumerate(copies, start=1)}
    embedded = [embed_tiles(folder.pictures, mpp, settings, device, progress, *stage, most) for stage in stages.items()]
    return gather(embedded, folder.labels)


def _start_weights(start: Classifier, classes: tuple[str, ...], progress: Progress) -> Weights:
    """The starting head's weights, matched to `classes` by name. New classes start at zero."""
    names = [name.casefold() for name in start.card.classes]
    takes = np.array([[name.casefold() == known for known in names] for name in classes], np.float32)
    if not takes.any():
        progress.warn(
            f"No folder is named after a class of the head to start from ({', '.join(start.card.classes)}), "
            "so only its tile settings are kept."
        )
    return {name: takes @ start.weights[name] for name in ("weight", "bias")}
