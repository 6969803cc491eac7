"""`annotations`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_pluto.cli.options import ANNOTATION_FORMATS, Mpp
from napari_pluto.cli.terminal import say, showing_progress
from napari_pluto.errors import PlutoError
from napari_pluto.progress import Progress
from napari_pluto.wording import count_of

if TYPE_CHECKING:
    from napari_pluto.storage.annotations.model import Frame


def annotations(
    file: Annotated[Path, typer.Argument(help=f"{ANNOTATION_FORMATS}.")],
    to: Annotated[Path | None, typer.Option(help="OUT.geojson or OUT.geojson.gz for QuPath, OUT.xml for ASAP.")] = None,
    slide: Annotated[
        Path | None,
        typer.Option(help="Their slide. It scales a label image, and gives the offset for ASAP, HALO and NDP.view."),
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="Write only this class. May be given several times.")
    ] = None,
    import_as: Annotated[
        str | None, typer.Option(help="regions, objects or labels: add them to the corrections of --slide instead.")
    ] = None,
    kind: Annotated[str, typer.Option(help="What is imported: nuclei or glands.")] = "nuclei",
    out: Annotated[Path | None, typer.Option(help="The project to import into. [default: the viewer's own]")] = None,
    mpp: Mpp = None,
) -> None:
    """Convert between annotation formats, or import a file, and list whatever is dropped or changed."""
    if (to is None) == (import_as is None):
        raise PlutoError("Give either --to OUT.geojson or OUT.xml to convert, or --import-as with --slide.")
    if import_as and (slide is None or classes):
        raise PlutoError("--import-as needs --slide, and takes no --class. To choose classes, convert the file first.")
    if to and out:
        raise PlutoError("--out names the project for --import-as. Give the converted file's whole path to --to.")
    opened = None
    if slide is not None:
        from napari_pluto.slide.opening import open_slide

        opened = open_slide(slide, mpp)
    with showing_progress() as progress:
        if to is not None:
            summary, notes = _convert(file, to, opened, classes or [], progress)
        else:
            from napari_pluto.analysis.annotations.importing import import_into, store_for_import

            assert opened is not None
            store = store_for_import(opened, out, str(import_as), kind, progress)
            imported = import_into(store, file, str(import_as), kind=kind, progress=progress)
            summary, notes = imported.summary, imported.notes
    for line in notes:
        say(f"Warning: {line}")
    say(summary)


def _convert(
    file: Path, to: Path, slide: "Frame | None", classes: list[str], progress: Progress
) -> tuple[str, tuple[str, ...]]:
    from napari_pluto.storage.annotations.files import read_batches, write_batches
    from napari_pluto.storage.annotations.model import Annotation, ConversionNotes

    if to.exists() and file.exists() and to.samefile(file):
        raise PlutoError(f"--to is {file.name} itself. Give another name, so that the original is kept.")
    report = ConversionNotes()

    def chosen() -> Iterator[list[Annotation]]:
        found: set[str] = set()
        for batch in read_batches(file, slide, report, progress):
            found.update(each.class_name for each in batch)
            kept = [each for each in batch if not classes or each.class_name in classes]
            report.count("Left out objects of other classes", len(batch) - len(kept))
            yield kept
        if missing := set(classes) - found:
            known = ", ".join(sorted(found - {""})[:20]) or "none"
            raise PlutoError(f"{file.name} has no class '{min(missing)}'. Its classes are: {known}.")

    if not (count := write_batches(chosen(), to, slide, report)):
        report.say(f"{file.name} holds no objects")
    return f"Wrote {count_of(count, 'object')} to {to}", report.lines()
