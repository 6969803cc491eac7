"""Recovering the classifications of version 1, which stored only the embeddings and which head was applied."""

import glob
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np
from pydantic import BaseModel

from napari_pluto.analysis.classify.apply import ONLY_A_REGION, apply_head, class_areas_mm2
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.errors import ModelError, PlutoError
from napari_pluto.models.cards import SHIPPED_DIR, file_digest, list_heads
from napari_pluto.models.heads.classifier import Classifier, load_classifier
from napari_pluto.progress import Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.embeddings.classifications import Classification
from napari_pluto.storage.embeddings.tiles import read_tile_scores

_FORMER_HEADS = {
    "948cb68fc2a2": "references/colon-tissue-0.1.safetensors",
    "4972a04e46aa": "lymph-node.safetensors",
    "09e140860af3": "lymph-node-mil.safetensors",
}
"""Where the weights of the heads that version 1 shipped are now, by the start of their hash.

Its viewer stored no scores, so its results cannot be opened without them.
"""


class _ViewerChoice(BaseModel):
    head: str
    digest: str = ""


class _Receipt(BaseModel):
    settings: dict[str, str]
    figures: dict[str, float]


@dataclass(frozen=True)
class _Run:
    digest: str
    head: Path | None = None
    """Where the head was, if the viewer ran it."""
    receipt: _Receipt | None = None
    """What the shell recorded, if that ran it."""


def released_heads(store: SlideStore) -> list[Path]:
    """The heads that classified the slide. For one that is gone, the path does not exist and only gives its name."""
    found = {name: _find_head(store, run) for name, run in _runs(store).items()}
    return [head if head and head.stem == name else store.project.heads.file(name) for name, head in found.items()]


def released_classification(store: SlideStore, name: str, progress: Progress) -> Classification | None:
    """Apply the head again if it is still there, or else read the table that was exported."""
    if (run := _runs(store).get(name)) is None:
        return None
    result, table = None, store.project.folder / f"{store.entry.stem}.{name}.csv"
    if head := _find_head(store, run) or _former_head(run):
        with suppress(ModelError):
            result = _applied_again(store, _as_released(head), progress)
    # With another number of tiles, the shell was given a region or all the area, which it did not record.
    is_same_area = result and (not run.receipt or len(result.scores.tiles) == run.receipt.figures.get("tiles"))
    if run.receipt and not is_same_area and table.is_file():
        result = _from_table(store, table, run.receipt)
    if result is None and head is None:
        progress.warn(f"{store.name} was classified with '{name}', but that head was replaced. Classify it again.")
    return result and replace(result, head_name=name, head_digest=run.digest)


def _runs(store: SlideStore) -> dict[str, _Run]:
    """By the head's name."""
    runs, stem = {}, store.entry.stem
    with suppress(OSError, ValueError):
        choice = _ViewerChoice.model_validate_json((store.folder / "classified.json").read_bytes())
        runs[PureWindowsPath(choice.head).stem] = _Run(choice.digest, Path(choice.head))
    receipts = (store.project.data / "receipts").glob(f"{glob.escape(stem)}.*.json")
    for path in sorted(receipts) if store.entry.released_fingerprint else ():
        with suppress(OSError, ValueError, KeyError):
            receipt = _Receipt.model_validate_json(path.read_bytes())
            # The pattern also matches another slide whose name continues after a dot.
            if "prediction" in receipt.settings and stem.startswith(PureWindowsPath(receipt.settings["slide"]).stem):
                runs[path.stem.removeprefix(f"{stem}.")] = _Run(receipt.settings["head"], receipt=receipt)
    return runs


def _find_head(store: SlideStore, run: _Run) -> Path | None:
    recorded = [run.head] if run.head and run.head.is_file() else []
    if not run.digest:  # The earliest records have no hash. Every head that shipped then has been replaced.
        return next((head for head in recorded if head.parent.name != "weights"), None)
    heads = (*recorded, *store.project.heads.files(), *list_heads())
    return next((head for head in heads if file_digest(head) == run.digest), None)


def _former_head(run: _Run) -> Path | None:
    return SHIPPED_DIR / name if (name := _FORMER_HEADS.get(run.digest[:12])) else None


def _as_released(head: Path) -> Classifier:
    """No head refused any tissue then."""
    classifier = load_classifier(head)
    weights = {name: array for name, array in classifier.weights.items() if not name.startswith("known.")}
    return replace(classifier, weights=weights)


def _applied_again(store: SlideStore, classifier: Classifier, progress: Progress) -> Classification | None:
    embeddings, wanted = Embed.from_settings(classifier.card.embedding).stored_so_far(store, progress)
    if embeddings is None or (wanted and not len(embeddings)):
        return None
    result = apply_head(embeddings, classifier, progress)
    is_partial = result.prediction and len(embeddings) < wanted
    return replace(result, warnings=(*result.warnings, ONLY_A_REGION)) if is_partial else result


def _from_table(store: SlideStore, table: Path, receipt: _Receipt) -> Classification:
    scores, warnings = read_tile_scores(table), tuple(receipt.settings.get("warnings", "").splitlines())
    if receipt.settings["prediction"]:
        if len(receipt.figures) != 1 + len(scores.classes):
            raise PlutoError(f"The columns of {table} were changed. Classify the slide again.")
        probabilities = np.array([value for name, value in receipt.figures.items() if name != "tiles"])
        return Classification(scores, probabilities, warnings, "mil")
    if not len(scores.tiles) and len(receipt.figures) == 1:  # A tile head has an area for each class even then.
        return Classification(scores, None, warnings, "mil")
    areas = class_areas_mm2(scores, (store.width, store.height), store.mpp)
    return Classification(scores, None, warnings, "tiles", areas)
