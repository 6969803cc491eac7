"""Putting away what version 1 stored for slides that it misread. The user's edits stay, on the same tissue.

The slide's whole folder goes into `misread/`, unchanged, and a new one is made of its edits alone.
"""

import csv
import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from napari_pluto import locations
from napari_pluto.arrays import Mask
from napari_pluto.atomic import move, replacing
from napari_pluto.errors import PlutoError
from napari_pluto.locks import folder_lock
from napari_pluto.progress import CHECKING_SLIDES, QUIET, Progress
from napari_pluto.project import edits
from napari_pluto.project.entry import SlideEntry
from napari_pluto.project.receipts import (
    SET_ASIDE,
    SlideReceipts,
    read_folder_record,
    read_receipts,
    receipts_path,
    set_aside,
    write_folder_record,
    write_receipts,
)
from napari_pluto.slide.faults import UnsupportedSlideError
from napari_pluto.slide.formats.orientation import upright
from napari_pluto.slide.misread import RESOLUTION, Misread
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.database import FILE_NAME
from napari_pluto.storage.corrections.moving import move_corrections
from napari_pluto.storage.tissue import correction_path, read_mask, write_mask
from napari_pluto.versioned import read_versioned, write_versioned

if TYPE_CHECKING:
    from napari_pluto.project.project import Project

_FOLDER = "misread"
_UNCHECKED = "unchecked.json"
_REFUSED = "it holds something that is not read any more"


class _Unchecked(BaseModel):
    format_version: Literal[1] = 1
    fingerprints: list[str]
    """Of the slides whose files have not been looked at since the upgrade."""


def as_released(project: "Project", fingerprint: str) -> Path:
    """Where a misread slide's folder is kept as version 1 left it."""
    return project.data / _FOLDER / fingerprint[:16]


def is_unfinished(project: "Project", fingerprint: str) -> bool:
    return as_released(project, fingerprint).with_suffix(".part").exists()


def note_unchecked(project: "Project") -> None:
    fingerprints = [entry.released_fingerprint for entry in project.slides.entries() if entry.released_fingerprint]
    write_versioned(project.data / _UNCHECKED, _Unchecked(fingerprints=fingerprints))


def check_slides(project: "Project", progress: Progress, is_upgrade_saved: bool) -> None:
    """Open each of version 1's slides once, without hashing it. One whose file is away waits for a later opening."""
    if is_upgrade_saved and not (project.data / _UNCHECKED).exists():
        return
    entries = [each for each in project.slides.entries() if each.released_fingerprint and not each.identity]
    unchecked = {each.released_fingerprint for each in entries}
    with suppress(PlutoError):  # Without the list, all are checked.
        unchecked &= set(read_versioned(project.data / _UNCHECKED, _Unchecked, 1, "").fingerprints)
    # The viewer kept no path of some slides. Those are checked when they enter the project again.
    located = [(each.released_fingerprint, each.located(project.folder)) for each in entries]
    located = [each for each in located if each[0] in unchecked and project.data not in each[1].parents]
    waiting = {fingerprint for fingerprint, _ in located}
    is_read_only = not (is_upgrade_saved and os.access(project.data, os.W_OK))
    try:
        for done, (fingerprint, path) in enumerate(located):
            if is_read_only and _sound_mark(fingerprint, path).exists():
                waiting.discard(fingerprint)
            if fingerprint not in waiting or not os.path.exists(path):  # noqa: PTH110 - Path's may raise.
                continue
            progress.stage(CHECKING_SLIDES, done, len(located))
            try:
                if _check_file(project, fingerprint, path, progress):
                    waiting.remove(fingerprint)
                    if is_read_only:
                        with suppress(OSError, PlutoError), replacing(_sound_mark(fingerprint, path)) as scratch:
                            scratch.touch()
            except _ReadOnlyError as error:
                project.misread_folders.add(fingerprint[:16])
                progress.warn(str(error))
    finally:  # A check that is cancelled goes on from there.
        with suppress(OSError):
            if not waiting:
                (project.data / _UNCHECKED).unlink()
            elif waiting != unchecked and is_upgrade_saved:
                write_versioned(project.data / _UNCHECKED, _Unchecked(fingerprints=sorted(waiting)))


def _sound_mark(fingerprint: str, path: Path) -> Path:
    """A project that cannot note which slides were read rightly has an empty file for each in the user's cache."""
    return locations.cache_dir() / "read-rightly" / hashlib.sha256(os.fsencode(f"{fingerprint} {path}")).hexdigest()


class _ReadOnlyError(PlutoError):
    pass


def _check_file(project: "Project", fingerprint: str, path: Path, progress: Progress) -> bool:
    """False if the file cannot be judged now."""
    try:
        slide = open_slide(path, progress=QUIET)
        misread = slide.misread()
        if not (misread.causes or misread.mpp) or not slide.released_fingerprint().startswith(fingerprint):
            return True
    except UnsupportedSlideError:
        _put_away(project, fingerprint, path.name, None, Misread((_REFUSED,)), progress)
    except (PlutoError, OSError):
        return False
    else:
        _put_away(project, fingerprint, path.name, slide, misread, progress)
    return True


def check_slide(project: "Project", fingerprint: str, slide: Slide, progress: Progress) -> None:
    """For a slide that is about to get the work that version 1 filed under this fingerprint."""
    if not as_released(project, fingerprint).exists():
        _put_away(project, fingerprint, slide.path.name, slide, slide.misread(), progress)


def _put_away(
    project: "Project", fingerprint: str, name: str, slide: Slide | None, misread: Misread, progress: Progress
) -> None:
    """After a kill, doing it again finishes it."""
    folder, kept = project.data / fingerprint[:16], as_released(project, fingerprint)
    unfinished = kept.with_suffix(".part")
    entries = [each for each in project.slides.entries() if each.released_fingerprint[:16] == folder.name]
    # A resolution that the user gave in place of the file's was never misread.
    has_wrong_mpp = bool(misread.mpp) and any(misread.mpp in (each.mpp, each.settings.mpp) for each in entries)
    if not (misread.causes or has_wrong_mpp or unfinished.exists()) or kept.exists():
        return
    fault = f"Version 0.1 misread {name}: {' and '.join(misread.causes + (RESOLUTION,) * bool(misread.mpp))}."
    if not os.access(project.data, os.W_OK):
        raise _ReadOnlyError(
            f"{fault} Its results are not used. To analyse it anew, put the project on a writable disk."
        )
    with folder_lock(kept.parent, progress):
        if kept.exists():
            return
        if not unfinished.exists():
            folder.mkdir(exist_ok=True)
            move(folder, unfinished)
        if not folder.exists():
            shutil.rmtree(draft := kept.with_suffix(".draft"), ignore_errors=True)
            mpp = next((each.mpp for each in entries if each.mpp and each.mpp != misread.mpp), None)
            _carry_edits(unfinished, draft, slide.with_mpp(mpp) if slide and mpp else slide, misread)
            move(draft, folder)
        had_exports = [_withdraw_exports(project, entry, progress) for entry in entries]
        for entry in entries:
            project.slides.change(entry, lambda now: _corrected_fields(now, slide, misread))
        move(unfinished, kept)
    exports = f", and its exports are in {SET_ASIDE}" * any(had_exports)
    advice = "Your corrections are kept. Analyse it again." if slide else "Your corrections stay stored."
    progress.warn(f"{fault} Its results are withdrawn{exports}. {advice}")


def _corrected_fields(entry: SlideEntry, slide: Slide | None, misread: Misread) -> dict[str, object]:
    fields: dict[str, object] = {"width": slide.width, "height": slide.height} if slide else {}
    if misread.mpp and entry.mpp == misread.mpp:
        fields["mpp"] = slide and slide.recorded_mpp
    if misread.mpp and entry.settings.mpp == misread.mpp:
        fields["settings"] = entry.settings.model_copy(update={"mpp": None})
    return fields


def _carry_edits(source: Path, folder: Path, slide: Slide | None, misread: Misread) -> None:
    folder.mkdir()
    for name in edits.own_files(source):
        edits.copy_stored_file(source / name, folder / name)
    if misread.size is None and misread.mpp is None:  # Other tools read the slide for themselves.
        for imported in source.glob("embeddings/imported-*"):
            shutil.copytree(imported, folder / "embeddings" / imported.name)
    if slide is None or misread.size is None:
        return
    if (folder / FILE_NAME).exists():
        move_corrections(folder / FILE_NAME, misread.moved, slide.width, slide.height)
    if (path := correction_path(folder)).exists():
        write_mask(path, _moved_mask(read_mask(path), slide, misread, misread.size))
    for path in folder.glob("teaching/**/*.json"):
        with suppress(ValueError, LookupError, TypeError):  # A damaged one is named when it is opened.
            examples = json.loads(path.read_bytes())
            for drawing in examples["drawings"]:
                drawing["points"] = misread.moved(np.array(drawing["points"], float)).tolist()
            path.write_text(json.dumps(examples), "utf-8")


def _moved_mask(mask: Mask, slide: Slide, misread: Misread, size: tuple[int, int]) -> Mask:
    """The user never saw the further scenes, so those get the tissue that is detected."""
    from napari_pluto.slide.tissue import detect_tissue  # SciPy is slow to import.

    mask, (width, height) = upright(mask, misread.orientation), misread.moved(np.array([[0, 0], size], float)).max(0)
    if (width, height) == (slide.width, slide.height):
        return mask
    whole = detect_tissue(slide, QUIET) if slide.mpp else np.ones((2048, 2048), bool)
    rows, columns = round(len(whole) * height / slide.height), round(whole.shape[1] * width / slide.width)
    whole[:rows, :columns] = np.asarray(Image.fromarray(mask).resize((columns, rows), Image.Resampling.NEAREST))
    return whole


def _withdraw_exports(project: "Project", entry: SlideEntry, progress: Progress) -> bool:
    if not receipts_path(project.data, entry).exists():
        return False
    record = read_receipts(project.data, entry)
    tables = [table for receipt in record.receipts.values() for table in receipt.tables]
    names = {entry.table_name(project.folder), *(str(row["slide"]) for table in tables for row in table.rows)}
    with folder_lock(project.data / "exported", progress):
        shared = read_folder_record(project.data)
        for name, written in shared.files.items():
            if (path := project.folder / Path(name).name).is_file():
                was_unchanged = written.is_unchanged(path)
                if _drop_rows(path, names) and was_unchanged:
                    shared.files[name] = written.as_written(path)
        write_folder_record(project.data, shared)
    for suffix in record.files:
        if (path := project.folder / Path(f"{record.stem}.{suffix}").name).exists():
            set_aside(path)
    write_receipts(project.data, entry, SlideReceipts(stem=record.stem))
    return True


def _drop_rows(table: Path, slide_names: set[str]) -> bool:
    """The other rows stay byte for byte. A spreadsheet may have put an apostrophe before a name, as we do."""
    with table.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        lines = file.readlines()
    kept, start, rows = list[str](), 0, csv.reader(lines)
    for row in rows:
        if not row or not {row[0], row[0].removeprefix("'")} & slide_names:
            kept += lines[start : rows.line_num]
        start = rows.line_num
    if len(kept) < len(lines):
        with replacing(table) as scratch:
            scratch.write_text("".join(kept), "utf-8", "surrogateescape", newline="")
    return len(kept) < len(lines)
