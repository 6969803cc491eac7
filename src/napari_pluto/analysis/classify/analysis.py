"""Classifying a slide: embedding it unless that is stored, applying a head, and storing the answer."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

from napari_pluto.analysis.classify.apply import ONLY_A_REGION, apply_head, load_usable_head
from napari_pluto.analysis.classify.released import released_classification, released_heads
from napari_pluto.analysis.contract import Export, Table
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.analysis.embed.area import TileArea
from napari_pluto.analysis.embed.plan import embedding_warnings
from napari_pluto.analysis.options import HeadFile
from napari_pluto.analysis.tissue.finding import tissue_inputs
from napari_pluto.errors import PlutoError
from napari_pluto.kinds import CLASSIFIER
from napari_pluto.models.cards import existing_head, file_digest, head_name
from napari_pluto.models.heads.classifier import read_classifier_card
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.embeddings.classifications import Classification, read_classification, write_classification
from napari_pluto.tables import column_names
from napari_pluto.wording import option

_PREDICTIONS = "predictions.csv"


class Classify(TileArea[Classification]):
    name: ClassVar[str] = "classify"
    all_formats: ClassVar[tuple[str, ...]] = ("csv",)

    head: HeadFile | None = None
    formats: tuple[str, ...] = ("csv",)

    @classmethod
    def found_in(cls, store: SlideStore) -> list[Self]:
        return [cls(head=head) for head in released_heads(store)]

    @property
    def subject(self) -> str:
        return f"{self.name} {head_name(self.head)}" if self.head else self.name

    @property
    def table_names(self) -> tuple[str, ...]:
        is_tile_head = self.head and self.head.is_file() and read_classifier_card(self.head).kind == "tiles"
        return () if is_tile_head else (_PREDICTIONS,)

    @property
    def columns(self) -> tuple[str, ...]:
        if self.head is None or not self.head.is_file():
            return ("tiles",)
        card = read_classifier_card(self.head)
        return "tiles", *_columns(card.kind, card.classes), "unknown_share"

    def head_for(self, store: SlideStore) -> Path:
        if (head := self.head or store.head(CLASSIFIER)) is None:
            raise PlutoError(f"No classifier is chosen for {store.name}. Give one with {option('head')}.")
        return head

    def embed_for(self, head: Path) -> Embed:
        """The embedding that the head reads."""
        area = {"region": self.region, "within": self.within, "tissue_only": self.tissue_only}
        settings = read_classifier_card(existing_head(head)).embedding
        return Embed.from_settings(settings, device=self.device, is_for_head=True, **area)

    def check(self, slide: Slide) -> None:
        if self.head:
            load_usable_head(existing_head(self.head))
            self.embed_for(self.head).check(slide)

    def prepare(self) -> None:
        (self.embed_for(self.head) if self.head else Embed()).prepare()

    def warm_up(self) -> None:
        if self.head:
            self.embed_for(self.head).warm_up()

    def inputs(self, store: SlideStore) -> Mapping[str, str]:
        head = self.head_for(store)
        if head.is_file():
            tiles = self.embed_for(head).inputs(store)
            is_stored = self._file(store, head, file_digest(head)).exists()
            return {f"classifier {head_name(head)}": file_digest(head), **tiles} | (
                {} if is_stored else {"unsaved": ""}
            )
        found = self.stored(store, SILENT)
        return {f"classifier {head_name(head)}": found.head_digest if found else "", f"area {self.area_digest}": ""}

    def run(self, store: SlideStore, progress: Progress) -> Classification:
        head = self.head_for(store)
        classifier, digest, embed = load_usable_head(existing_head(head)), file_digest(head), self.embed_for(head)
        inputs = {"mpp": str(store.mpp)} | embed.tissue_inputs(store)
        embeddings = embed.run(store, progress)
        result = replace(apply_head(embeddings, classifier, progress), head_name=head_name(head), head_digest=digest)
        if result.prediction and self.is_partial:
            result = replace(result, warnings=(*result.warnings, ONLY_A_REGION))
        already_given = [] if embed.is_imported else embedding_warnings(embeddings.origin, len(embeddings) > 0)
        for text in result.warnings:
            if text not in already_given:
                progress.warn(text)
        path = self._file(store, head, digest)
        if os.access(store.folder, os.W_OK):  # Stored embeddings can be classified in a project that is read-only.
            write_classification(path, result, inputs)
            if self.within is not None:
                for earlier in set(path.parent.glob("within-*")) - {path}:
                    earlier.unlink(missing_ok=True)
        return result

    def stored(self, store: SlideStore, progress: Progress = SILENT) -> Classification | None:
        """The result of this exact head, or else the newest result of a head with the same name."""
        if (head := self.head or store.head(CLASSIFIER)) is None:
            return None
        own = self._file(store, head, file_digest(head) if head.is_file() else "*")
        files = [own] if own.is_file() else own.parent.glob(self._file(store, head, "*").name)
        found = [each for each in map(read_classification, files) if each[1].inputs.get("mpp") == str(store.mpp)]
        if not found:
            is_default_area = self.tissue_only and not self.is_partial
            return released_classification(store, head_name(head), progress) if is_default_area else None
        result, record = max(found, key=lambda each: each[1].created)
        if any(record.inputs.get(name, now) != now for name, now in tissue_inputs(store).items()):
            warning = "The tissue has changed since this slide was classified. Classify it again."
            result = replace(result, warnings=(*result.warnings, warning))
        return result

    def summary(self, result: Classification) -> Mapping[str, int | float]:
        values = result.probabilities if result.kind == "mil" else result.areas_mm2
        names = _columns(result.kind, result.scores.classes)
        by_class = {} if values is None else dict(zip(names, values.tolist(), strict=True))
        unknown = {} if result.unknown_share is None else {"unknown_share": result.unknown_share}
        return {"tiles": len(result.scores.tiles), **by_class, **unknown}

    def exports(self, result: Classification, progress: Progress) -> Mapping[str, Export]:
        write, name = partial(result.scores.export, progress=progress), result.head_name
        export = Export(f"{name}.csv", write, self.rank, f"{name}.{self.area_name}.csv")
        return {"csv": export} if "csv" in self.formats else {}

    def tables(self, result: Classification, label: str) -> Sequence[Table]:
        if result.kind != "mil":
            return ()
        names = [f"p_{name}" for name in result.scores.classes]
        values = [""] * len(names) if result.probabilities is None else [f"{p:.7g}" for p in result.probabilities]
        row = {
            "slide": label,
            "prediction": result.prediction or "",
            **dict(zip(names, values, strict=True)),
            "warning": " ".join(" ".join(result.warnings).split()),
        }
        head = {"variant": result.head_name, "version": result.head_digest}
        return [Table(name=_PREDICTIONS, columns=tuple(row), rows=[{**row}], **head)]

    def _file(self, store: SlideStore, head: Path, digest: str) -> Path:
        """Results for a view or for drawn regions get the prefix `within-`. Only the latest of those is kept."""
        area = self.area_digest if self.within is None else f"within-{self.area_digest}"
        return store.folder / "classifications" / head.name / f"{area}-{digest[:12]}.parquet"


def _columns(kind: str, classes: Sequence[str]) -> list[str]:
    return [f"p_{name}" if kind == "mil" else f"{name}_mm2" for name in column_names(classes)]
