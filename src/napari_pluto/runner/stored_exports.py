"""Exporting a project's stored results, with their corrections, to another folder. No model is run."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from napari_pluto.analysis.contract import Analysis, Export, Table
from napari_pluto.errors import PlutoError
from napari_pluto.log import explain
from napari_pluto.progress import Progress
from napari_pluto.project.edits import edits_digest
from napari_pluto.project.project import Project
from napari_pluto.project.receipts import read_folder_record
from napari_pluto.project.store import SlideStore
from napari_pluto.runner.catalogue import ANALYSES
from napari_pluto.runner.own_files import OutputFolder, output_folder
from napari_pluto.runner.tables import latest_of, write_tables
from napari_pluto.wording import option

FORMATS = tuple(dict.fromkeys(form for analysis in ANALYSES for form in analysis.all_formats))
_RECORDS = ".pluto-export"


@dataclass
class ProjectExport:
    files: list[Path] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """A line for each slide that could not be exported."""


@dataclass(frozen=True)
class _SlideWarnings(Progress):
    outer: Progress
    name: str

    def check(self) -> None:
        self.outer.check()

    def warn(self, text: str) -> None:
        if option("no_corrections") not in text:  # Exports always have the corrections.
            self.outer.warn(text if self.name in text else f"{self.name}: {text}")


def export_stored(project: Project, folder: Path, formats: Sequence[str], progress: Progress) -> ProjectExport:
    if Project(folder).exists:
        whose = "the project itself" if folder.resolve() == project.folder.resolve() else "another project"
        raise PlutoError(f"{folder} is {whose}, whose exports its commands keep current. Give another folder.")
    stores = [store for store in project.stores() if any(stored_analyses(store))]
    if not stores:
        raise PlutoError(f"{project.folder} has no stored results. Segment, score or classify a slide in it first.")
    exported, tables = ProjectExport(), list[Table]()
    with output_folder(folder, folder / _RECORDS, progress) as output:
        for done, store in enumerate(stores):
            progress.stage(f"Exporting {store.name}", done, len(stores))
            try:
                tables += _export_slide(store, formats, output, exported)
            except Exception as error:  # The other slides may well be sound.
                exported.failures.append(f"{store.name}: {explain(error)}")
        output.record.latest = read_folder_record(project.data).latest
        write_tables(output, tables, {table.name for table in tables})
    exported.files += [folder / name for name in dict.fromkeys(table.name for table in tables)]
    return exported


def stored_analyses(store: SlideStore) -> Iterator[tuple[Analysis[Any], bool]]:
    """One for each of the slide's results, as it was last made, and whether its options were remembered."""
    for kind in ANALYSES:
        given = (kind.from_remembered(options, store.project) for options in store.last_options(kind.name))
        remembered = list(given)
        subjects = {each.subject for each in remembered}
        yield from ((each, False) for each in kind.found_in(store) if each.subject not in subjects)
        yield from ((each, True) for each in remembered)


def _export_slide(
    store: SlideStore, formats: Sequence[str], output: OutputFolder, exported: ProjectExport
) -> list[Table]:
    exports: list[tuple[Export, Mapping[str, int | float]]] = []
    tables, made_from = list[Table](), [store.entry.stem, edits_digest(store.folder), repr(store.mpp)]
    progress = _SlideWarnings(output.progress, store.name)
    analyses = list(stored_analyses(store))
    has_remembered = any(is_remembered for _, is_remembered in analyses)
    for analysis, is_remembered in analyses:
        wanted = tuple(form for form in formats if form in analysis.all_formats)
        if not wanted and not analysis.table_names:
            continue
        analysis = analysis.model_copy(update={"formats": wanted})
        if (result := analysis.stored(store, progress)) is None and is_remembered:
            exported.failures.append(
                f"{store.name} has no stored result of '{analysis.subject}' as it is set now. Run that again."
            )
        elif result is not None:
            summary = analysis.summary(result)
            made_from += [analysis.model_dump_json(exclude={"formats"}), repr(summary)]
            for form, export in analysis.exports(result, progress).items():
                # Outlines that were merely found get no file beside a result that was asked for, such as their scores.
                if has_remembered and not (is_remembered or analysis.table_names):
                    export = replace(export, rank=-1, alternative="")
                exports += [(export, summary)] if form in wanted else []
            tables += analysis.tables(result, store.entry.table_name(store.project.folder))

    owner = f"{store.entry.id} {hashlib.sha256(ascii(made_from).encode()).hexdigest()}"
    written: dict[str, Mapping[str, int | float]] = {}
    for export, summary in sorted(exports, key=lambda each: -each[0].rank):
        suffix, fuller = export.suffix, written.get(export.suffix)
        if fuller is not None:
            # A fuller file with the same counts holds the same objects.
            if all(fuller.get(name, value) == value for name, value in summary.items()) or not export.alternative:
                continue
            suffix = export.alternative
        export.check(path := output.folder / f"{store.entry.stem}.{suffix}")
        output.write(path.name, export.write, owner)
        written[suffix] = summary
        exported.files.append(path)
    # An earlier export's files in other formats would contradict these.
    for name, file in list(output.record.files.items()):
        if file.owner.startswith(store.entry.id) and file.owner != owner:
            output.remove(name)
    return latest_of(tables)
