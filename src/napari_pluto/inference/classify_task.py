"""Classifying and exporting one slide of a cohort, and the table of a MIL head's predictions."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.inference.classify import Classification, apply_and_warn
from napari_pluto.inference.cohort import Figures, OnProgress
from napari_pluto.inference.embed_task import EmbedTask, digest
from napari_pluto.inference.receipts import deliver, read_receipt, receipts_under
from napari_pluto.locations import stem_of
from napari_pluto.models.cards import former_heads
from napari_pluto.models.classifier import Classifier
from napari_pluto.slide.slide import Slide
from napari_pluto.tables import write_table

_PREDICTIONS = "predictions.csv"


@dataclass(frozen=True)
class ClassifyTask:
    head: Classifier
    head_name: str
    head_digest: str
    embedding: EmbedTask
    out: Path
    formats: tuple[str, ...]

    @property
    def root(self) -> Path:
        return self.embedding.root

    @property
    def columns(self) -> tuple[str, ...]:
        # A class's name is the user's text, and these go to a terminal and a spreadsheet as they are.
        names = [re.sub(r"\W+", "_", name) for name in self.head.card.classes]
        if len(set(names)) < len(names):
            names = [f"{name}_{number}" for number, name in enumerate(names, start=1)]
        return "tiles", *(f"p_{name}" if self.head.card.kind == "mil" else f"{name}_mm2" for name in names)

    def check(self, slide: Slide) -> None:
        self.embedding.check(slide)

    def recall(self, slide: Slide, stem: str) -> Figures | None:
        receipt = read_receipt(self.root, self._name(stem), self._files(stem))
        if receipt is None or receipt.settings.get("head") != self.head_digest:
            return None
        found = self.embedding.stored(slide)
        if found is None or receipt.settings.get("tiles") != digest(found):
            return None
        for text in receipt.settings.get("warnings", "").splitlines():
            warnings.warn(text, stacklevel=2)
        return receipt.figures

    def prepare(self) -> None:
        self.embedding.prepare()

    def run(self, slide: Slide, stem: str, on_progress: OnProgress) -> Figures:
        found = self.embedding.embedded(slide, on_progress)
        result = apply_and_warn(found, self.head, on_progress)
        doubts = list(result.warnings)
        if result.prediction and self.embedding.region is not None:
            doubts.append("Only a region was classified, so the prediction is not the whole slide's.")
            warnings.warn(doubts[-1], stacklevel=2)
        figures = {"tiles": len(found)} | dict(zip(self.columns[1:], self._values(result, slide), strict=False))
        label = slide.path.name if stem == stem_of(slide.path) else str(slide.path)
        settings = {
            "head": self.head_digest,
            "tiles": digest(found),
            "slide": label.encode(errors="backslashreplace").decode(),
            "prediction": result.prediction or "",
            "warnings": "\n".join(" ".join(text.split()) for text in doubts),
        }
        deliver(self.root, self._name(stem), self._files(stem), result.export, settings, figures)
        return figures

    def _values(self, result: Classification, slide: Slide) -> list[float]:
        """The slide's probabilities, or the area of the cells that each class wins. Empty where they are unknown."""
        if self.head.card.kind == "mil":
            return [] if result.probabilities is None else result.probabilities.tolist()
        if slide.mpp is None:
            return []
        scores = result.scores
        areas = scores.tiles.areas_mm2(slide.width, slide.height, slide.mpp)
        return np.bincount(scores.values.argmax(axis=1), areas, len(scores.classes)).astype(float).tolist()

    def _name(self, stem: str) -> str:
        return f"{stem}.{self.head_name}"

    def _files(self, stem: str) -> list[Path]:
        return [self.out / f"{self._name(stem)}.{suffix}" for suffix in self.formats]


def require_room_for_predictions(out: Path) -> None:
    """A table of the user's that has this name is never written over."""
    if (path := out / _PREDICTIONS).exists():
        with path.open("rb") as file:
            if not file.read(64).removeprefix(b"\xef\xbb\xbf").startswith(b"slide,prediction,"):
                raise PlutoError(f"{path} is not a table that 'classify' wrote. Move it, or give another --out.")


def write_predictions(task: ClassifyTask) -> list[Path]:
    """A row for each slide that this head has classified in this folder, in any run.

    Returns the table, and then where another head's table was moved to, if there was one.
    """
    path, owner = task.out / _PREDICTIONS, task.root / "predictions-head.txt"
    task.root.mkdir(parents=True, exist_ok=True)
    with FileLock(owner.with_suffix(".lock")):
        named = [receipt for name, receipt in receipts_under(task.root) if name.endswith(f".{task.head_name}")]
        rows = [
            [
                receipt.settings["slide"],
                receipt.settings["prediction"],
                *(f"{receipt.figures[name]:.7g}" if name in receipt.figures else "" for name in task.columns[1:]),
                receipt.settings["warnings"].replace("\n", " "),
            ]
            for receipt in named
            if receipt.settings.get("head") == task.head_digest
        ]
        if not rows:
            return []
        paths, earlier = [path], owner.read_text("utf-8", "surrogateescape") if owner.exists() else task.head_name
        formers = (former_heads().get(receipt.settings.get("head", "")) for receipt in named)
        # Slides that are left with an earlier version's answer keep their table, which is moved only once.
        if earlier == task.head_name and (former := next(filter(None, formers), None)):
            earlier = earlier if path.with_name(f"predictions-{former.stem}.csv").exists() else former.stem
        if earlier != task.head_name and path.exists():
            paths.append(path.replace(path.with_name(f"predictions-{Path(earlier).name}.csv")))
        with replacing(owner) as scratch:
            scratch.write_text(task.head_name, "utf-8", "surrogateescape")
        header = ["slide", "prediction", *(f"p_{name}" for name in task.head.card.classes), "warning"]
        write_table(path, [header, *rows])
    return paths
