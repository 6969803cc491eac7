"""`project` and `export`."""

import csv
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_pluto.cli.options import AsJson, Mpp
from napari_pluto.cli.terminal import TERMINAL, printable, say, showing_progress
from napari_pluto.errors import PlutoError
from napari_pluto.runner.formats import export_formats
from napari_pluto.tables import inert

if TYPE_CHECKING:
    from napari_pluto.runner.study import Study

app = typer.Typer(help="Add, remove and list a project's slides, bring in edits, or pack it.", rich_markup_mode=None)

_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder, as given to --out.")]


@app.command()
def add(
    folder: _Folder,
    slides: Annotated[list[Path], typer.Argument(help="Slides, folders of them, or CSV lists.")],
    mpp: Mpp = None,
) -> None:
    """Add slides, making the project if it is new. A list's label, patient and other columns are kept."""
    from napari_pluto.runner.study import open_project

    project = open_project(folder)
    with showing_progress() as progress:
        count, failures = project.add_listed(slides, mpp, progress)
    say(f"Slides added or updated: {count:,}. The project has {len(project):,}.")
    _exit_after(failures)


@app.command()
def remove(folder: _Folder, slides: Annotated[list[Path], typer.Argument(help="By name, or by path.")]) -> None:
    """Take slides out of the list and the tables. Their files stay, and their corrections return if they do."""
    project = _existing(folder)
    project.remove(*slides)
    say(f"The project now has {len(project):,} slides.")


@app.command("list")
def list_slides(folder: _Folder, as_json: AsJson = False) -> None:
    """Print the slides as CSV, with their resolutions, labels and results."""
    _print_rows(_existing(folder).slide_rows(), as_json)


@app.command()
def table(folder: _Folder, as_json: AsJson = False) -> None:
    """Print the whole study as CSV: a row for each slide, with its label, your columns and its results."""
    from napari_pluto.runner.cases.table import case_rows, read_cases

    _print_rows(case_rows(read_cases(_existing(folder))), as_json)


def _print_rows(rows: Sequence[Mapping[str, object]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        header = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.writer(sys.stdout, lineterminator="\n")
        lines: list[Sequence[object]] = [header, *([row.get(name) for name in header] for row in rows)]
        for cells in lines:
            writer.writerow("" if cell is None else printable(str(inert(cell))) for cell in cells)


@app.command("import")
def import_edits(
    folder: _Folder,
    slides: Annotated[list[Path] | None, typer.Argument(help="By name, or by path. By default, all.")] = None,
    source: Annotated[
        Path | None, typer.Option("--from", help="The other project. By default, the viewer's default project.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Even where the project has edits of its own.")] = False,
) -> None:
    """Bring in the edits that were made to the project's slides elsewhere."""
    project = _existing(folder)
    brought = project.bring_in_edits(*slides or [], source=source and _existing(source), replace=replace)
    for name, kinds in brought.items():
        say(f"{name}: brought in its {', '.join(kinds)}.")
    say("Run the analysis again to update its exports." if brought else "There are no other edits to bring in.")


@app.command()
def pack(
    folder: _Folder,
    to: Annotated[Path | None, typer.Option(help="The zip file. By default it is DIR.zip.")] = None,
    slides: Annotated[bool, typer.Option(help="Include the slides.")] = False,
) -> None:
    """Write the whole project as one zip file, for a colleague or a backup."""
    from napari_pluto.project.packing import pack

    project = _existing(folder)
    if to is None:
        to = project.folder.with_name(f"{project.folder.name}.zip")
        if to.exists():
            raise PlutoError(f"{to} exists. Name it with --to to replace it, or name another file.")
    with showing_progress() as progress:
        pack(project, to, slides, progress)
    say(f"The project is packed in {to}, {'with' if slides else 'without'} its slides.")


def export(
    folder: _Folder,
    to: Annotated[Path, typer.Option(help="The folder for the files.")],
    export: Annotated[str, typer.Option(help="Some of geojson, csv, parquet, h5 and html.")] = "geojson,csv",
) -> None:
    """Export a project's stored results with their corrections. No model is run."""
    from napari_pluto.runner.stored_exports import FORMATS, export_stored

    with showing_progress() as progress:
        exported = export_stored(_existing(folder), to, export_formats(export, FORMATS), progress)
    say(f"Files written to {to}: {len(exported.files):,}.")
    _exit_after(exported.failures)


def _existing(folder: Path) -> "Study":
    from napari_pluto.runner.study import Study

    if not (project := Study.open(folder, TERMINAL)).exists:
        raise PlutoError(f"{folder} is not a project. Give a folder that was named by --out or 'project add'.")
    return project


def _exit_after(failures: list[str]) -> None:
    for line in failures:
        say(f"Error: {line}")
    raise typer.Exit(int(bool(failures)))
