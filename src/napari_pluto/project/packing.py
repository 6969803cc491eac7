"""A project as one zip file, for a colleague or a backup."""

import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError
from napari_pluto.progress import Progress
from napari_pluto.project.edits import copy_stored_file
from napari_pluto.project.entry import SlideEntry
from napari_pluto.project.project import DATA_FOLDER, Project
from napari_pluto.project.receipts import SET_ASIDE, read_folder_record, read_receipts
from napari_pluto.slide.opening import open_slide

_TEXT = (".csv", ".geojson", ".json", ".html", ".txt", ".sqlite")
"""Only these are worth compressing."""


def pack(project: Project, path: Path, with_slides: bool, progress: Progress) -> None:
    """The zip holds one folder, which opens as a project wherever it is unpacked."""
    if path.suffix.lower() != ".zip":
        raise PlutoError(f"{path.name} must end in .zip.")
    files, entries = dict(_own_files(project)), project.slides.entries()
    if with_slides:
        entries = [_with_slide(project, entry, files) for entry in entries]
    top = project.folder.name
    if odd := [name for name in (top, *files, *(each.stem for each in entries)) if re.search("[\ud800-\udfff]", name)]:
        raise PlutoError(f"A zip cannot hold {odd[0]!a}, whose name is not Unicode. Rename it, and add it again.")
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", strict_timestamps=False) as archive:
        for entry in entries:
            archive.writestr(
                f"{top}/{DATA_FOLDER}/slides/{entry.stem.casefold()}.json", entry.model_dump_json(indent=2)
            )
        for done, (name, file) in enumerate(files.items()):
            progress.stage("Packing", done, len(files))
            _add(archive, file, f"{top}/{name}")


def _own_files(project: Project) -> Iterator[tuple[str, Path]]:
    """By their names in the zip. Whatever else lies in the folder, such as slides, is not the project's."""
    for file in sorted(project.data.rglob("*")):
        parts = file.relative_to(project.data).parts
        is_scratch = any(part.startswith(".") or part == "drafts" for part in parts) or file.name.endswith(
            ("lock", "-journal")
        )
        if file.is_file() and not is_scratch and parts[0] != "slides":
            yield "/".join((DATA_FOLDER, *parts)), file
    names = list(read_folder_record(project.data).files)
    for entry in project.slides.entries():
        exported = read_receipts(project.data, entry)
        names += [f"{exported.stem}.{suffix}" for suffix in exported.files]
    for file in (*(project.folder / Path(name).name for name in names), *project.folder.glob(f"{SET_ASIDE}/*")):
        if file.is_file():
            yield file.relative_to(project.folder).as_posix(), file


def _with_slide(project: Project, entry: SlideEntry, files: dict[str, Path]) -> SlideEntry:
    """Adds the slide's files to `files`. Each slide has a folder to itself, since their names may clash."""
    slide = open_slide(entry.located(project.folder))
    own = [Path(os.path.abspath(file)) for file in slide.files()]  # noqa: PTH100 - Links keep their names.
    base = Path(os.path.commonpath([slide.path.parent, *own]))
    files |= {f"slides/{entry.stem}/{file.relative_to(base).as_posix()}": file for file in own}
    return entry.model_copy(update={"relative_path": f"slides/{entry.stem}/{slide.path.relative_to(base).as_posix()}"})


def _add(archive: zipfile.ZipFile, file: Path, name: str) -> None:
    compression = zipfile.ZIP_DEFLATED if file.suffix in _TEXT else zipfile.ZIP_STORED
    if file.suffix != ".sqlite":
        return archive.write(file, name, compression, 1)
    with tempfile.TemporaryDirectory() as folder:
        copy_stored_file(file, copy := Path(folder) / file.name)
        archive.write(copy, name, compression, 1)
