"""What `open_project` gives: a project, with its commands as methods."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import shapely

from napari_pluto.analysis.classify.api import analyses_for
from napari_pluto.analysis.contract import Analysis
from napari_pluto.analysis.embed.analysis import Embed
from napari_pluto.analysis.resolution import with_given_mpp
from napari_pluto.analysis.score.analysis import Score
from napari_pluto.analysis.segment.analysis import Head, Segment
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.frames import table_frame
from napari_pluto.geometry import checked_mpp
from napari_pluto.locations import stem_of
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.entry import Settings, SlideEntry
from napari_pluto.project.moved import find_moved
from napari_pluto.project.packing import pack
from napari_pluto.project.project import Out, Project
from napari_pluto.project.receipts import Cell, read_receipts
from napari_pluto.project.slide_list import Enrolment
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.cases.table import case_rows, read_cases
from napari_pluto.runner.cohort import Cohort
from napari_pluto.runner.events import Event, Notice, Outcome, Status
from napari_pluto.runner.exports import editing_exports
from napari_pluto.runner.formats import export_formats
from napari_pluto.runner.stored_exports import FORMATS, export_stored
from napari_pluto.runner.summary import summary_rows, write_summary
from napari_pluto.runner.tables import joined, project_tables, update_tables
from napari_pluto.slide.listing import ListedSlide, list_slides
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.corrections import NamedRegion
from napari_pluto.storage.nuclei.score_settings import ScoreSettings, as_options
from napari_pluto.wording import interface, option

if TYPE_CHECKING:
    from pandas import DataFrame

Named = Slide | str | os.PathLike[str]


class Study(Project):
    """Each analysis runs on all the slides as they were last set, with the options that are given on top.

    It writes the same exports and tables as its command. `export` lists their formats, and `device`, `workers` and
    `scheduler` are as for the command. A slide that fails is named in a warning, and stops no other.
    """

    def __len__(self) -> int:
        return len(self.slides.entries())

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<project {self.folder}, slides: {len(self):,}>"

    def add(self, *slides: Named | Sequence[Named], mpp: float | None = None) -> None:
        """Add slides, folders of them or CSV lists. `mpp` becomes each one's setting. All sound ones are added."""
        named = [
            each for given in slides for each in ([given] if isinstance(given, Slide | str | os.PathLike) else given)
        ]
        failures = []
        for slide in (each for each in named if isinstance(each, Slide)):
            failures += self.add_listed([slide.path], mpp or slide.given_mpp)[1]
        failures += self.add_listed([Path(each) for each in named if not isinstance(each, Slide)], mpp)[1]
        if failures:
            raise PlutoError(failures[0] + f" Slides that were not added: {len(failures):,}." * (len(failures) > 1))

    def add_listed(
        self, paths: Iterable[Path], mpp: float | None, progress: Progress = SILENT
    ) -> tuple[int, list[str]]:
        """Gives how many were added, and why each of the others was not."""
        listed = with_given_mpp(list_slides(paths), checked_mpp(mpp) if mpp else None, progress)
        return self.enrol(listed, progress)

    def enrol(self, listed: Sequence[ListedSlide], progress: Progress = SILENT) -> tuple[int, list[str]]:
        enrolment, failures = Enrolment(self.slides, progress), []
        for done, each in enumerate(listed):
            progress.stage("Adding slides", done, len(listed))
            try:
                slide = open_slide(each.path, each.mpp)
                entry = self.recognise(slide, enrolment.add(slide), progress)
                entry = self.describe(slide, entry, each.columns, progress)
                settings = entry.settings.overridden_by(Settings(mpp=slide.given_mpp))
                self.slides.update(entry, settings=settings, mpp=self.mpp_for(slide, entry, is_fresh=False))
            except PlutoError as error:
                failures.append(one_line(error))
        return len(listed) - len(failures), failures

    def remove(self, *slides: Named) -> None:
        """Take slides out of the list and the tables, with their exports. Their corrections stay stored."""
        for entry in self._entries(slides):
            with editing_exports(self, entry, SILENT) as exports:
                exports.withdraw_all(SILENT)
            self.remove_entry(entry)
        update_tables(self, [], SILENT)

    def find_moved(self, folder: str | os.PathLike[str]) -> int:
        """Look for the missing slides in a folder, at any depth and under any name. Gives how many were found."""
        return find_moved(self, Path(folder), SILENT)

    def case_table(self) -> "DataFrame":
        """The whole study, with a row for each slide. It is the viewer's table, and `napari-pluto project table`."""
        return table_frame(case_rows(read_cases(self)))

    def slide_table(self) -> "DataFrame":
        """As `napari-pluto project list`."""
        return table_frame(self.slide_rows())

    def slide_rows(self) -> list[dict[str, Cell]]:
        rows = []
        for entry in self.slides.entries():
            store = SlideStore(self, entry) if entry.is_worked_on else entry
            # A key with no subject is a mark of the viewer's, and no result.
            keys = [key for key in entry.last_options if not key.startswith("#")]
            results = dict.fromkeys([*keys, *read_receipts(self.data, entry).receipts])
            row: dict[str, Cell] = {
                "slide": str(entry.located(self.folder)),
                "mpp": entry.mpp,
                "label": store.label,
                "patient": store.patient,
                "file_status": "missing" if self.slides.is_missing(entry) else "found",
                "results": "; ".join(dict.fromkeys(key.partition(" #")[0] for key in results)),
            }
            rows.append(row | {name: cell for name, cell in entry.columns.items() if name not in row})
        return rows

    def bring_in_edits(self, *slides: Named, source: Out = None, replace: bool = False) -> dict[str, list[str]]:
        """From another project, by default the viewer's own. Gives the kinds of edit that each slide got."""
        other, stores = Project.open(source), []
        for entry in self._entries(slides) if slides else self.slides.entries():
            if entry.is_worked_on:
                stores.append(SlideStore(self, entry))
            elif not self.slides.is_missing(entry):
                stores.append(self.store(open_slide(entry.located(self.folder)), entry=entry))
        for store in () if replace else stores:
            if kinds := self.conflicts(store, other):
                raise PlutoError(
                    f"{store.name} has its own {' and '.join(kinds)} here, so nothing was brought in. To give them up "
                    f"for those in {other.title}, add {option('replace')}; "
                    f"they are then kept in {store.folder / 'replaced'}."
                )
        return {store.name: kinds for store in stores if (kinds := self.import_edits(store, other))}

    def segment(self, head: Head | None = None, *, types: Head | None = None, **options: Any) -> "DataFrame":
        """Gives the summary. Its other options are `region`, `quality`, `tissue_only`, `keeps_artefacts` and
        `is_corrected`.
        """
        return self._summary(Segment.with_heads(self, head, types), options)

    def score(
        self,
        *,
        head: Head | None = None,
        types: Head | None = "auto",
        settings: ScoreSettings | None = None,
        marker: str | None = None,
        staining: str | None = None,
        **options: Any,
    ) -> "DataFrame":
        """Gives scores.csv. Its other options are `regions`, `quality`, `keeps_artefacts` and `is_corrected`."""
        if head is not None:
            options["head"] = self.find_head(head)
        if types != "auto":
            options["types"] = self.find_head(types) if types else "none"
        if given := as_options(settings, marker=marker, staining=staining):
            options["settings"] = given
        if isinstance(options.get("regions"), shapely.Geometry):
            options["regions"] = [NamedRegion(options["regions"])]
        self.run(Score(), **options)
        return self.table("scores.csv")

    def embed(self, settings: EmbeddingSettings | None = None, **options: Any) -> "DataFrame":
        """Gives the summary. Its other options are `region` and `tissue_only`."""
        return self._summary(Embed.from_settings(settings) if settings else Embed(), options)

    def classify(self, head: Head | None = None, **options: Any) -> "DataFrame":
        """Gives the summary, which has each class's area or probability. Its other options are those of `embed`."""
        import pandas as pd

        given = {"head": self.find_head(head)} if head else {}
        summaries = [self._summary(kind(**given), options) for kind in analyses_for(given.get("head"), self)]
        return pd.concat(summaries, ignore_index=True)

    def run(
        self,
        analysis: Analysis[Any],
        *,
        export: Sequence[str] | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        **options: Any,
    ) -> list[Outcome]:
        """Any analysis, such as one of your own."""
        if export is not None:
            options["formats"] = export_formats(export, analysis.all_formats)
        try:
            analysis = type(analysis)(**analysis.given() | options)
        except ValueError as error:
            raise PlutoError(f"{analysis.name} cannot take these options ({one_line(error)}).") from error
        remarks: list[str] = []

        def keep_news(event: Event) -> None:
            if isinstance(event, Notice) and event.case is None:
                remarks.append(event.text)

        outcomes = Cohort(analysis, self, keep_news).run(None, workers, scheduler)
        write_summary(self, outcomes, SILENT)
        if any(outcome.status == Status.STOPPED for outcome in outcomes):
            raise KeyboardInterrupt
        if all(outcome.status == Status.FAILED for outcome in outcomes):
            raise PlutoError(f"No slide could be analysed. {outcomes[0].case.path.name}: {outcomes[0].cause}")
        remarks += [f"{each.case.path.name}: {each.remark}" for each in outcomes if each.remark]
        for text in remarks:
            warnings.warn(text, stacklevel=3)
        return outcomes

    def table(self, name: str = "scores.csv") -> "DataFrame":
        """scores.csv or hotspots.csv, as the project has it now."""
        parts = [part for part in project_tables(self) if part.name == name and not part.variant]
        if not parts:
            raise PlutoError(f"The project has no {name}. Score its slides first.")
        whole = joined(parts)
        return table_frame(whole.rows).reindex(columns=whole.columns)

    def export(self, to: str | os.PathLike[str], formats: Sequence[str] = ("geojson", "csv")) -> list[Path]:
        """Write the stored results with their corrections, and give the files. No model is run."""
        exported = export_stored(self, Path(to), export_formats(formats, FORMATS, "formats"), SILENT)
        if exported.failures:
            raise PlutoError(" ".join(exported.failures[:3]))
        return exported.files

    def pack(self, path: str | os.PathLike[str], with_slides: bool = False) -> None:
        pack(self, Path(path), with_slides, SILENT)

    def _summary(self, analysis: Analysis[Any], options: dict[str, Any]) -> "DataFrame":
        header, *rows = summary_rows(self.run(analysis, **options))
        return table_frame([dict(zip(map(str, header), row, strict=True)) for row in rows])

    def _entries(self, slides: Iterable[Named]) -> list[SlideEntry]:
        entries, found = self.slides.entries(), []
        for path in (each.path if isinstance(each, Slide) else Path(each) for each in slides):
            at_path = self.slides.at_path(path.absolute())
            named = [at_path] if at_path else [each for each in entries if str(path) in self._names(each)]
            if len(named) != 1:
                count = "several slides" if named else "no slide"
                listing = "'project list'" if interface() == "shell" else "slide_table()"
                raise PlutoError(f"The project has {count} named {path}. Give a path that {listing} shows.")
            found += named
        return found

    def _names(self, entry: SlideEntry) -> tuple[str, ...]:
        path = entry.located(self.folder)
        return entry.stem, path.name, stem_of(path)


def open_project(folder: Out = None) -> Study:
    """The project in a folder, which is made if it is missing. With none named, it is the viewer's default project."""
    project = Study.open(folder)
    if not project.exists:
        project.create()
    return project
