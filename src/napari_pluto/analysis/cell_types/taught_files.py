"""Keeping taught types: beside the clicks for their own slide, and as a head for any other."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from napari_pluto.analysis.cell_types.heads import IHC, MOSTLY_H_AND_E
from napari_pluto.analysis.cell_types.teach import TaughtTypes, load_typed_nuclei, starting_examples, teach_types
from napari_pluto.analysis.teach.examples import TrainingExamples
from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import DataCredit
from napari_pluto.models.cell_types.head import H_AND_E, TypesCard, TypesHead, load_types_head, save_types_head
from napari_pluto.models.new_names import new_head_path
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.nuclei.cell_types import CellTypeClassifier
from napari_pluto.storage.nuclei.columns import Source
from napari_pluto.versioned import read_versioned, write_versioned
from napari_pluto.wording import valid_unicode

FORMAT_VERSION = 1


class _FittedLayer(BaseModel):
    """A fit depends on which nuclei were typed at the time, so it is kept, and not repeated on each machine."""

    format_version: Literal[1] = 1
    head_digest: str
    clicks_digest: str
    layer: CellTypeClassifier


def types_examples_path(folder: Path, head: Path) -> Path:
    """Each head has its own clicks. They go by its name, so a new version of the head takes them over."""
    return _named(folder, head.stem, ".json")


def is_blank(examples: TrainingExamples, head: CellTypeClassifier) -> bool:
    return not examples.classes or examples == starting_examples(head)


def save_taught_layer(
    folder: Path, head: CellTypeClassifier, examples: TrainingExamples, taught: CellTypeClassifier
) -> None:
    fitted = _FittedLayer(head_digest=digest_of(head), clicks_digest=digest_of(examples), layer=taught)
    write_versioned(_named(folder, head.head, ".layer.json"), fitted, indent=None)


def saved_taught_layer(folder: Path, head: CellTypeClassifier, examples: TrainingExamples) -> CellTypeClassifier | None:
    """The layer that was fitted to exactly these clicks on this version of the head, if any."""
    head_digest, clicks_digest = digest_of(head), digest_of(examples)
    with suppress(PlutoError):  # If it is missing or damaged, the clicks are fitted again.
        fitted = read_versioned(_named(folder, head.head, ".layer.json"), _FittedLayer, FORMAT_VERSION, "")
        if (fitted.head_digest, fitted.clicks_digest) == (head_digest, clicks_digest):
            return fitted.layer
    # Earlier releases kept it with the outlines.
    name = f"facts-v1/taught-{head_digest}/{clicks_digest}.json"
    for path in [*sorted(folder.glob(f"*/{name}")), folder / name]:
        with suppress(OSError, ValueError):
            return CellTypeClassifier.model_validate_json(path.read_bytes())
    return None


def taught_classifier(
    folder: Path, source: Source, head: CellTypeClassifier, examples: TrainingExamples, progress: Progress = SILENT
) -> CellTypeClassifier:
    """The head with what the clicks have taught it. If no fit is kept, it is fitted to the stored features."""
    if is_blank(examples, head):
        return head
    if kept := saved_taught_layer(folder, head, examples):
        return kept
    if (nuclei := load_typed_nuclei(source, head, progress)) is None:
        return head
    taught = teach_types(nuclei, head, examples)
    if not (taught.idle or taught.awaits_dab):  # Idle clicks may be on nuclei that are still to come.
        with suppress(OSError):  # Results can be looked at where they cannot be written.
            save_taught_layer(folder, head, examples, taught.classifier)
    return taught.classifier


def digest_of(record: CellTypeClassifier | TrainingExamples) -> str:
    # `features` settles `sees_dab`, which the first release did not record.
    return hashlib.sha256(record.model_dump_json(exclude={"sees_dab"}).encode()).hexdigest()[:12]


def _named(folder: Path, head: str, suffix: str) -> Path:
    return folder / "teaching" / f"types-{hashlib.sha256(ascii(head).encode()).hexdigest()[:12]}{suffix}"


def save_taught_types(
    name: str, meant_for: str, start: Path, slide_path: Path, taught: TaughtTypes, is_ihc: bool
) -> Path:
    """The new head has exactly the layer that typed the slide, and shares its features with the one it started from."""
    head, classifier = load_types_head(start), taught.classifier
    slide = valid_unicode(slide_path.name)
    marked = ", ".join(f"{each} {count:,}" for each, count in taught.marked.items())
    credit = DataCredit(name=slide, credit="the user", licence="unstated", images=1, labels=f"Clicked nuclei: {marked}")
    purpose = f" For {' '.join(meant_for.split())}." if meant_for.strip() else ""
    ihc_stain = MOSTLY_H_AND_E if classifier.is_from_h_and_e else IHC
    card = TypesCard(
        description=f"Taught by example on {classifier.clicks:,} nuclei of {slide}, "
        f"starting from {classifier.head}.{purpose}",
        classes=classifier.names,
        tumour=classifier.tumour,
        colours=dict(zip(classifier.names, classifier.colours, strict=True)),
        stain=ihc_stain if is_ihc else H_AND_E,
        tokens=head.card.tokens,
        backbone=head.card.backbone,
        training_data=(*head.card.training_data, credit),
        licence=head.card.licence,
        limits="Taught on few nuclei, and not validated. Check its types on every other slide.",
    )
    layer = {"weight": np.array(classifier.weight, np.float32), "bias": np.array(classifier.bias, np.float32)}
    save_types_head(path := new_head_path(name), TypesHead(card, head.weights | layer))
    return path
