"""Scoring and exporting one slide of a cohort, and the tables of all its slides."""

import hashlib
import json
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from napari_pluto.errors import Check, PlutoError
from napari_pluto.inference.cohort import Figures, OnProgress
from napari_pluto.inference.jobs import grid_for, store_root
from napari_pluto.inference.receipts import deliver, read_receipt, receipts_under, withdraw
from napari_pluto.inference.score import score
from napari_pluto.inference.stain_estimate import slide_has_dab, stains_for
from napari_pluto.inference.stored_scoring import area_to_segment, regions_of
from napari_pluto.inference.taught_slide import viewers_lesson
from napari_pluto.inference.tissue import saved_correction
from napari_pluto.locations import stem_of
from napari_pluto.models.backbone_file import find_backbone_file
from napari_pluto.models.cards import file_digest, read_card
from napari_pluto.models.quality import BALANCED, Quality
from napari_pluto.results.corrections import NamedRegion, open_corrections
from napari_pluto.results.score_settings import ScoreSettings, read_settings
from napari_pluto.results.score_tables import TABLES
from napari_pluto.results.scoring import Scoring
from napari_pluto.results.stain_fit import FIT_VERSION
from napari_pluto.results.stains import Stains
from napari_pluto.results.summaries import stamp_of
from napari_pluto.slide.slide import Slide
from napari_pluto.tables import write_table

_RECEIPT = ".scoring"
_REGION_SUFFIXES = (".geojson", ".json", ".geojson.gz", ".xml")


@dataclass(frozen=True)
class ScoreTask:
    out: Path
    head: Path
    types: Path | None
    formats: tuple[str, ...] = ()
    regions: list[NamedRegion] | Path | None = None
    """A path is a file for all slides, or a folder with one for each."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """Fields of `ScoreSettings` that override a slide's own."""
    stains: Mapping[str, object] = field(default_factory=dict)
    """And of `Stains`."""
    has_report: bool = False
    shows_name: bool = True
    quality: Quality = BALANCED
    device: str = "auto"
    is_corrected: bool = True

    @property
    def root(self) -> Path:
        return store_root(self.out)

    @property
    def columns(self) -> tuple[str, ...]:
        return "regions", "nuclei", "positive_percent"

    @property
    def method(self) -> str:
        """What slides must share to be in one table."""
        heads = [file_digest(head) for head in (self.head, self.types) if head]
        return json.dumps([heads, self.quality.name, self.settings, self.stains, TABLES], sort_keys=True)

    def check(self, slide: Slide) -> None:
        grid_for(slide, read_card(self.head))
        area_to_segment(slide, self._regions(slide))

    def recall(self, slide: Slide, stem: str) -> Figures | None:
        receipt = read_receipt(self.root, stem + _RECEIPT, self._files(slide, stem))
        if receipt is None or not self._inputs(slide).items() <= receipt.settings.items():
            return None
        _warn_of(json.loads(receipt.settings["notes"]))
        return receipt.figures

    def prepare(self) -> None:
        find_backbone_file()

    def run(self, slide: Slide, stem: str, on_progress: OnProgress) -> Figures:
        # Taken first, so that an edit meanwhile makes the next run score again.
        inputs = self._inputs(slide)
        scoring = score(
            slide,
            self._regions(slide),
            settings=self._settings(slide, lambda: on_progress(0, 0)),
            types=self.types,
            head=self.head,
            out=self.out,
            device=self.device,
            quality=self.quality.name,
            is_corrected=self.is_corrected,
            on_progress=on_progress,
        )
        _warn_of(notes := self._notes(slide, stem, scoring))
        label = slide.path.name if stem == stem_of(slide.path) else str(slide.path)
        rows = {"scores.csv": scoring.score_rows(label), "hotspots.csv": scoring.hotspot_rows(label)}
        made = inputs | {"rows": json.dumps(rows), "notes": json.dumps(notes)}
        graded = scoring.grades[scoring.scorer.rows()]
        figures: dict[str, int | float] = {"regions": len(scoring.areas), "nuclei": len(graded)}
        if scoring.has_dab and len(graded):
            figures["positive_percent"] = float(100 * (graded > 0).mean())

        def write(path: Path) -> None:
            if path.suffix == ".html":
                from napari_pluto.inference.report import write_report  # It is slow to import.

                write_report(slide, scoring, path, show_name=self.shows_name, on_progress=on_progress)
            else:
                scoring.export(path, on_progress)

        deliver(self.root, stem + _RECEIPT, self._files(slide, stem), write, made, figures)
        return figures

    def _export_name(self, slide: Slide, stem: str) -> str:
        """The nuclei of some regions do not take the place of those that `segment` has exported."""
        name = f"{stem}.{self.head.stem}"
        return f"{name}.regions" if read_receipt(self.root, name, ()) and self._regions(slide) else name

    def _files(self, slide: Slide, stem: str) -> list[Path]:
        name = self._export_name(slide, stem)
        exports = [self.out / f"{name}.{suffix}" for suffix in self.formats]
        return exports + [self.out / f"{stem}.report.html"] * self.has_report

    def _regions(self, slide: Slide) -> list[NamedRegion]:
        given, stem = self.regions, stem_of(slide.path)
        if isinstance(given, Path) and given.is_dir():
            files = [file for suffix in _REGION_SUFFIXES if (file := given / (stem + suffix)).is_file()]
            if len(files) != 1:
                raise PlutoError(f"{given} must hold one file of regions for this slide, such as {stem}.geojson.")
            given = files[0]
        return regions_of(slide, self.root, given, self.is_corrected)

    def _saved_settings(self, slide: Slide) -> ScoreSettings:
        return read_settings(self.root, slide.fingerprint) if self.is_corrected else ScoreSettings()

    def _lesson(self, slide: Slide) -> str:
        """Empty if nothing was taught, or it is not to be applied."""
        lesson = viewers_lesson(slide, self.root, self.types) if self.types and self.is_corrected else None
        return hashlib.sha256(lesson.model_dump_json().encode()).hexdigest() if lesson else ""

    def _settings(self, slide: Slide, check: Check) -> ScoreSettings:
        settings = ScoreSettings.model_validate({**dict(self._saved_settings(slide)), **self.settings})
        if not self.stains:
            return settings
        stains = Stains.model_validate({**dict(stains_for(slide, self.root, settings, check)), **self.stains})
        return settings.model_copy(update={"stains": stains})

    def _inputs(self, slide: Slide) -> dict[str, str]:
        regions = [(each.geometry.wkb_hex, each.name, each.class_name) for each in self._regions(slide)]
        tissue = saved_correction(slide, self.root)
        return {
            "path": json.dumps(str(slide.path)),
            "slide": f"{slide.fingerprint} {slide.mpp!r}",
            "method": self.method,
            "saved": f"{FIT_VERSION} {self._saved_settings(slide).model_dump_json()}",
            "regions": hashlib.sha256(json.dumps(regions).encode()).hexdigest(),
            "tissue": str(tissue and stamp_of(tissue)),
            "corrections": str(self.is_corrected and open_corrections(slide, "nuclei", self.root).revision()),
            "lesson": self._lesson(slide),
            "named": str(self.shows_name),
        }

    def _notes(self, slide: Slide, stem: str, scoring: Scoring) -> list[str]:
        from_viewer = {
            "corrections": scoring.segmentation.has_corrections(),
            "regions": self.regions is None and bool(self._regions(slide)),
            "taught types": bool(self._lesson(slide)),
            "settings": self._saved_settings(slide) != ScoreSettings(),
        }
        notes = list(scoring.notes)
        if used := " and ".join(name for name, is_used in from_viewer.items() if is_used):
            notes.append(f"Your {used} from the viewer are applied. --no-corrections leaves them out.")
        if self.formats and (name := self._export_name(slide, stem)) != f"{stem}.{self.head.stem}":
            notes.append(f"The regions' nuclei are in {name}.*, beside those that 'segment' exported.")
        if scoring.has_dab and not slide_has_dab(slide, self.root):
            notes.append("It looks like H&E, on which nothing is positive. If it is, give --stain h-e.")
        elif scoring.settings.has_dab is None and not scoring.has_dab:
            notes.append("It looks like H&E, so nuclei are not graded. If it is IHC, give --stain h-dab.")
        elif scoring.settings.has_dab is None and all((each.positive_percent or 0) < 1 for each in scoring.scores):
            notes.append("It was taken for IHC, but has next to no DAB. If it is pale H&E, give --stain h-e.")
        return notes


def _warn_of(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=2)


def write_tables(task: ScoreTask, failed: Collection[Path], stopped: Collection[Path]) -> tuple[int, int]:
    """Rows for each slide that any run has scored in this folder in this way, but for those that this one has not.

    Returns how many slides that is, and how many were scored in another way.
    """
    task.root.mkdir(parents=True, exist_ok=True)
    gone, left_out = ({json.dumps(str(path)) for path in paths} for paths in (failed, stopped))
    with FileLock(task.root / "scores.lock"):
        method, made = task.method, []
        for name, receipt in receipts_under(task.root):
            if name.endswith(_RECEIPT) and "rows" in receipt.settings:
                if receipt.settings["path"] in gone:  # Or a later run would bring its old rows back.
                    withdraw(task.root, name)
                elif receipt.settings["path"] not in left_out:
                    made.append(receipt.settings)
        slides = [json.loads(each["rows"]) for each in made if each["method"] == method]
        for name, columns in TABLES.items():
            if slides or (failed and (task.out / name).exists()):
                write_table(task.out / name, [columns, *(row for rows in slides for row in rows[name])])
    return len(slides), len(made) - len(slides)
