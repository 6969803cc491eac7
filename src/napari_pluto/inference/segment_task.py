"""Segmenting and exporting one slide of a cohort."""

import hashlib
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from napari_pluto.errors import PlutoError
from napari_pluto.inference.cell_types import with_types
from napari_pluto.inference.cohort import Figures, OnProgress
from napari_pluto.inference.jobs import grid_for, plan_job, store_root
from napari_pluto.inference.receipts import deliver, read_receipt
from napari_pluto.inference.segment import segment
from napari_pluto.inference.tissue import Tissue, find_tissue
from napari_pluto.models.backbone_file import find_backbone_file
from napari_pluto.models.cards import file_digest, read_card
from napari_pluto.models.quality import BALANCED, Quality
from napari_pluto.results.segmentation import Segmentation
from napari_pluto.slide.slide import Slide


@dataclass(frozen=True)
class SegmentTask:
    head: Path
    out: Path
    formats: tuple[str, ...]
    region: shapely.Geometry | None = None
    quality: Quality = BALANCED
    tissue_only: bool = True
    device: str = "auto"
    is_corrected: bool = True
    types: Path | None = None
    """A cell-types head, whose answers are exported as the nuclei's classes."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return read_card(self.head).kind, "tissue_mm2"

    @property
    def root(self) -> Path:
        return store_root(self.out)

    def check(self, slide: Slide) -> None:
        grid_for(slide, read_card(self.head))
        whole = shapely.box(0, 0, slide.width, slide.height)
        if self.region is not None and (self.region.disjoint(whole) or self.region.touches(whole)):
            raise PlutoError(f"The region lies outside {slide.path.name}. Give it in the slide's level-0 pixels.")

    def recall(self, slide: Slide, stem: str) -> Figures | None:
        receipt = read_receipt(self.root, self._name(stem), self._files(stem))
        # The tissue is compared last, since finding it is quick only where an earlier run did so.
        if receipt is None or not self._settings(slide).items() <= receipt.settings.items():
            return None
        if receipt.settings.get("tissue") != _describe(self._tissue(slide, lambda done, total: None)):
            return None
        job = plan_job(slide, self.head, self.root, self.region, quality=self.quality, tissue_only=self.tissue_only)
        if job.tiles or receipt.settings.get("store") != job.store.folder.name:
            return None
        found = Segmentation(job.store, is_corrected=self.is_corrected)
        if receipt.settings.get("corrections", "0") != str(found.revision()):
            return None
        if receipt.settings.get("nuclei", "") != found.nuclei_stamp():
            return None
        job.warn_of_no_tissue()
        _tell_of_corrections(found)
        return receipt.figures

    def prepare(self) -> None:
        find_backbone_file()

    def run(self, slide: Slide, stem: str, on_progress: OnProgress) -> Figures:
        on_progress(0, 0)
        tissue = self._tissue(slide, lambda done, total: on_progress(0, 0))
        found = segment(
            slide,
            self.head,
            region=self.region,
            out=self.out,
            device=self.device,
            quality=self.quality.name,
            tissue_only=self.tissue_only,
            on_progress=on_progress,
        )
        found = replace(found, is_corrected=self.is_corrected)
        # Taken first, so that an edit during the export makes the next run export again.
        revision = {"corrections": str(found.revision()), "nuclei": found.nuclei_stamp()}
        _tell_of_corrections(found)
        if self.types:
            found = with_types(slide, found, self.types, self.device, on_progress)
        assert found.store is not None
        figures = {self.columns[0]: len(found)} | ({"tissue_mm2": float(tissue.area_mm2)} if tissue else {})
        settings = self._settings(slide) | {"tissue": _describe(tissue), "store": found.store.folder.name}
        deliver(self.root, self._name(stem), self._files(stem), found.export, settings | revision, figures)
        return figures

    def _name(self, stem: str) -> str:
        return f"{stem}.{(self.types or self.head).stem}"

    def _files(self, stem: str) -> list[Path]:
        return [self.out / f"{self._name(stem)}.{suffix}" for suffix in self.formats]

    def _tissue(self, slide: Slide, on_progress: OnProgress) -> Tissue | None:
        return find_tissue(slide, self.root, on_progress) if self.tissue_only and self.region is None else None

    def _settings(self, slide: Slide) -> dict[str, str]:
        area = "tissue" if self.tissue_only else "all"
        return {
            "slide": slide.fingerprint,
            "mpp": repr(slide.mpp),
            "head": file_digest(self.head),
            **({"types": file_digest(self.types)} if self.types else {}),
            "quality": self.quality.name,
            "area": area if self.region is None else hashlib.sha256(self.region.wkb).hexdigest(),
        }


def _tell_of_corrections(found: Segmentation) -> None:
    if found.has_corrections():
        warnings.warn("Your corrections from the viewer are applied. --no-corrections leaves them out.", stacklevel=1)


def _describe(tissue: Tissue | None) -> str:
    return "" if tissue is None else f"{tissue.mask.shape} {hashlib.sha256(np.packbits(tissue.mask).data).hexdigest()}"
