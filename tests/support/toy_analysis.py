"""A whole analysis, written outside the package: the share of a slide's tissue that is darker than a threshold."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import BaseModel, Field

from napari_pluto import Box
from napari_pluto.analysis.contract import Analysis, Export, Table
from napari_pluto.analysis.tissue.finding import find_tissue, tissue_inputs
from napari_pluto.tables import write_table
from napari_pluto.versioned import read_versioned, write_versioned

COLUMNS = ("slide", "threshold", "dark_percent")


class Histogram(BaseModel):
    format_version: int = 1
    tissue: dict[str, str]
    counts: list[int]


@dataclass(frozen=True)
class Darkness:
    counts: list[int]
    percent: float


class DarkArea(Analysis[Darkness]):
    name: ClassVar[str] = "dark-area"
    all_formats: ClassVar[tuple[str, ...]] = ("csv",)

    threshold: int = Field(128, ge=1, le=255)
    formats: tuple[str, ...] = ("csv",)

    @property
    def columns(self):
        return ("dark_percent",)

    def check(self, slide):
        slide.require_mpp()

    def inputs(self, store):
        return {f"darker than {self.threshold}": "", **tissue_inputs(store)}

    def run(self, store, progress):
        if (result := self.stored(store, progress)) is not None:
            return result
        mask, counts = find_tissue(store, progress).mask, np.zeros(256, int)
        rows, columns = mask.shape
        for row in range(rows):
            progress.stage("Measuring darkness", row, rows)
            strip = Box(0, row * store.height / rows, store.width, (row + 1) * store.height / rows)
            grey = store.slide.read_resized(strip, columns, 1)[0].mean(axis=1).astype(int)
            counts += np.bincount(grey[mask[row]], minlength=256)
        write_versioned(store.folder / "darkness.json", Histogram(tissue=tissue_inputs(store), counts=counts.tolist()))
        return self.stored(store, progress)

    def stored(self, store, progress):
        if not (path := store.folder / "darkness.json").exists():
            return None
        histogram = read_versioned(path, Histogram, 1, "Delete it.")
        if histogram.tissue != tissue_inputs(store):
            return None
        return Darkness(histogram.counts, 100 * sum(histogram.counts[: self.threshold]) / max(1, sum(histogram.counts)))

    def summary(self, result):
        return {"dark_percent": result.percent}

    def exports(self, result, progress):
        return {
            "csv": Export("dark.csv", lambda path: write_table(path, [("grey", "area"), *enumerate(result.counts)]))
        }

    def tables(self, result, label):
        row = dict(zip(COLUMNS, (label, self.threshold, result.percent), strict=True))
        return [Table(name="dark.csv", columns=COLUMNS, rows=[row])]
