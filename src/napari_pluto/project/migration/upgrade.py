"""Upgrading what version 1 stored: results folders with no slide list, filed by a sampled fingerprint.

Nothing of version 1's is changed or removed, but see `misreads`. Each step can be done twice, and the
project's own file is written last.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from napari_pluto.atomic import copy_whole
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import CROPPED_SUFFIXES
from napari_pluto.locations import stem_of
from napari_pluto.locks import folder_lock
from napari_pluto.models.cards import SHIPPED_DIR, SUFFIX, file_digest, list_heads
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project import edits
from napari_pluto.project.entry import Options, Settings, SlideEntry, paths_of
from napari_pluto.project.migration import misreads
from napari_pluto.project.migration.receipts import Converted, folder_record
from napari_pluto.project.migration.version1 import OldSlide, Work, read_slides, read_work, slide_folders
from napari_pluto.project.receipts import write_folder_record, write_receipts
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.database import FILE_NAME
from napari_pluto.storage.tissue import correction_path

if TYPE_CHECKING:
    from napari_pluto.project.project import Project


def upgrade(project: "Project", progress: Progress) -> None:
    """Make the slide list and the receipts. It is called until it has once ended well, and it opens no slide."""
    strays = [folder for folder in slide_folders(project.folder) if (folder / FILE_NAME).is_file()]
    if not (strays or slide_folders(project.data) or (project.data / "names").is_dir()):
        return
    is_writable = os.access(project.data if project.exists else project.folder, os.W_OK)
    with folder_lock(project.data / "exported", progress) if is_writable else nullcontext():
        if not (project.data / "project.json").exists():  # Another process may have done it meanwhile.
            _Upgrade(project, progress, is_writable).run(strays)


class _Upgrade:
    def __init__(self, project: "Project", progress: Progress, is_writable: bool) -> None:
        self._project, self._progress, self._is_writable = project, progress, is_writable

    def run(self, strays: list[Path]) -> None:
        project, converted = self._project, list[Converted]()
        for stray in strays:
            self._take_corrections(stray)
        slides = list(_without_former_names(read_slides(project.data)))
        for slide in slides:
            self._progress.check()
            source = self._viewer_folders.get(slide.fingerprint[:16])
            revision = slide.work.revision or (read_work(source).revision if source else 0)
            masks = [correction_path(folder) for folder in (slide.work.folder, source) if folder]
            tissue_edit = next((file_digest(mask) for mask in masks if mask.is_file()), "")
            converted.append(Converted(slide, project.folder, self._head_reference, revision, tissue_edit))
            name = self._add(converted[-1]).table_name(project.folder)
            if not project.is_default:
                self._copy_edits(name, source, slide.work)
            for command in dict.fromkeys(converted[-1].lost_regions):
                self._progress.warn(
                    f"'{command}' was given regions for {name}, which the earlier version did not keep. "
                    "Give them again when you repeat it."
                    + (
                        " Do repeat it if they had holes, such as Ignore*, which it counted."
                        if command != "score"
                        else ""
                    )
                )
            if "embed" in converted[-1].options and name.lower().endswith(CROPPED_SUFFIXES):
                self._progress.warn(
                    f"{slide.stem}.h5 lacks the offset of the scanned area, so CLAM and TRIDENT misplace its tiles. "
                    "Run 'embed' again, which rewrites it from the stored embeddings."
                )
        if self._is_writable:
            write_folder_record(project.data, folder_record(project.folder, project.data, converted))
            converted.sort(key=lambda each: max((old.written_ns for old in each.slide.receipts), default=0))
            latest: dict[str, Options] = {key: options for each in converted for key, options in each.options.items()}
            misreads.note_unchecked(project)
            project._change(last_options=latest)

    def _add(self, converted: Converted) -> SlideEntry:
        project, slide, records = self._project, converted.slide, converted.slide.work.records
        # The viewer kept no path unless something was corrected. The entry gets one when the slide is next opened.
        path = slide.path or project.data / "unknown" / (slide.work.slide_name or slide.work.folder.name)
        entry_id = hashlib.sha256(os.fsencode(f"{slide.fingerprint[:16]} {slide.stem}")).hexdigest()[:16]
        mpp = next((each.mpp for each in records if each.mpp), None)
        with project.slides.editing() as save:
            stem = slide.stem or stem_of(path)
            if (holder := project.slides.get(stem)) and holder.id != entry_id:
                stem += f"-{entry_id[:6]}"
            entry = SlideEntry(
                id=entry_id,
                stem=stem,
                **paths_of(path, project.folder),
                width=records[0].width if records else 0,
                height=records[0].height if records else 0,
                mpp=converted.mpp or mpp,
                released_fingerprint=slide.fingerprint,
                settings=self._settings(slide, None if slide.receipts else mpp),
                last_options=converted.options,
            )
            if self._is_writable and converted.record.receipts:
                write_receipts(project.data, entry, converted.record)
            # After a kill, the folder may hold copied edits that the first entry was rightly made without.
            return project.slides.get(stem) or save(entry)

    def _settings(self, slide: OldSlide, mpp: float | None) -> Settings:
        """What the viewer showed. A command's options were for that run alone, so they do not become settings."""
        work, heads, quality = slide.work, dict[str, str](), None
        by_commands = " ".join(text for old in slide.receipts for name, text in old.settings.items() if name != "rows")
        at_mpp = {folder: each for folder, each in work.outlines.items() if each.mpp == work.records[0].mpp}
        for kind, folder in {each.kind: folder for folder, each in reversed(at_mpp.items())}.items():
            shown, types = at_mpp[folder], work.types_head(folder)
            if shown.head_sha256 in by_commands:
                continue
            if kind == "nuclei" and shown.quality != "balanced":
                quality = shown.quality
            for each, digest in ((kind, shown.head_sha256), ("cell-types", types.head_sha256 if types else "")):
                if (file := self._users_heads.get(digest)) and self._is_writable:
                    heads[each] = self._project.heads.keep(file)
        return Settings(heads=heads, quality=quality, mpp=mpp)

    def _head_reference(self, name: str, digest: str) -> str:
        """A head that is not found keeps its name and hash, by which its stored results still open."""
        if (file := self._users_heads.get(digest)) and self._is_writable:
            if file.stem == name:
                return self._project.heads.keep(file)
            copy_whole(file, self._project.heads.file(f"{digest[:12]}/{name}{SUFFIX}"))
        elif not file and (SHIPPED_DIR / f"{name}{SUFFIX}").exists():
            return name
        return f"{digest[:12]}/{name}{SUFFIX}"

    @cached_property
    def _users_heads(self) -> dict[str, Path]:
        """By their hashes."""
        heads: dict[str, Path] = {}
        for file in (*self._project.folder.glob(f"*{SUFFIX}"), *list_heads()):
            with suppress(OSError, PlutoError):
                heads |= {} if file.parent == SHIPPED_DIR else {file_digest(file): file}
        return heads

    @cached_property
    def _viewer_folders(self) -> dict[str, Path]:
        """The default project's, by the names that they had in version 1."""
        if self._project.is_default:
            return {}
        default = type(self._project).open(None, self._progress)
        # A misread slide's edits are wanted in the coordinates that the rest of this project still has.
        folders = {store.entry.released_fingerprint[:16]: store.folder for store in default.stores()}
        folders |= {name: kept for name in folders if name and (kept := misreads.as_released(default, name)).is_dir()}
        return {name: folder for name, folder in folders.items() if folder.is_dir()}

    def _copy_edits(self, name: str, source: Path | None, work: Work) -> None:
        """Version 1 used each of the viewer's files of edits unless the folder had its own."""
        if not work.folder.is_dir():
            return
        try:
            if self._is_writable:
                copied = edits.copy_edits(source, work.folder, with_outlines=False)
            elif source and edits.has_unseen_edits(source, work.folder):
                raise PlutoError("this folder is read-only")
            else:
                copied = []
        except PlutoError as error:
            self._progress.warn(f"Your work on {name} in the viewer is not copied into this project: {one_line(error)}")
            return
        if copied:
            self._progress.warn(f"Your work on {name} in the viewer is copied into this project: {', '.join(copied)}.")
        # What was fitted to the taught nuclei is filed by their hash, so it is never used for others.
        for fitted in source.glob("*/facts-v1/taught-*/*.json") if source and self._is_writable else ():
            target = work.folder / fitted.relative_to(fitted.parents[3])
            if target.parents[2] in work.outlines and not target.exists():
                copy_whole(fitted, target)

    def _take_corrections(self, stray: Path) -> None:
        """`open_corrections(root=DIR)` wrote beside the results, where no command looked."""
        folder, theirs = self._project.data / stray.name, read_work(stray)
        if self._is_writable and theirs.corrected and not (folder / FILE_NAME).exists():
            edits.copy_stored_file(stray / FILE_NAME, folder / FILE_NAME)
        if theirs.corrected:
            is_used = read_work(folder).revision == theirs.revision
            outcome = "are now used" if is_used else "are not used, since the project has others or is read-only"
            self._progress.warn(f"The corrections to {theirs.slide_name} in {stray} {outcome}.")


def _without_former_names(slides: list[OldSlide]) -> Iterator[OldSlide]:
    """A slide that was renamed and run again was listed under both names."""
    present = {each.fingerprint: each for each in slides if each.path and os.path.exists(each.path)}  # noqa: PTH110
    for slide in slides:
        heir = present.get(slide.fingerprint, slide)
        is_redone = {old.name for old in slide.receipts} <= {old.name for old in heir.receipts}
        if heir is slide or not is_redone or os.path.exists(slide.path or ""):  # noqa: PTH110 - Path's may raise.
            yield slide


def released_fingerprint_for(
    project: "Project", slide: Slide, entry: SlideEntry | None, progress: Progress = SILENT
) -> str:
    """What version 1 filed this slide's work under in the project, or an empty string.

    Slides with other pixels can share a fingerprint, and the work then stays with the file that it was made for.
    With no `entry`, this only puts away the results of a misread.
    """
    fingerprint = slide.released_fingerprint()
    folder = project.data / fingerprint[:16]
    if (
        not folder.is_dir()
        and not misreads.is_unfinished(project, fingerprint)
        and not (entry and entry.released_fingerprint[:16] == folder.name)
    ):
        return ""
    sharers = [each for each in project.slides.entries() if each.released_fingerprint[:16] == folder.name]
    identity = slide.identity(progress)
    owner = next((each.identity for each in sharers if each.identity), None)
    try:
        if (owner or _owner_identity(project, slide, read_work(folder), sharers, progress)) != identity:
            return ""
    except FileNotFoundError:
        if folder.is_dir():
            raise
        return released_fingerprint_for(project, slide, entry, progress)  # Another process has just adopted it.
    misreads.check_slide(project, fingerprint, slide, progress)
    joined = project.data / identity[:16]
    if entry and folder.is_dir() and joined.is_dir() and os.access(joined, os.W_OK):
        # Version 1 kept two files apart that differ only in their tags.
        with folder_lock(joined, progress):
            edits.copy_edits(folder, joined)
        if edits.has_unseen_edits(folder, joined):
            progress.warn(
                f"{slide.path.name} has the same pixels as another slide of this project, and now shares its edits. "
                f"Its own earlier edits stay in {folder}."
            )
    return fingerprint


def _owner_identity(project: "Project", slide: Slide, work: Work, sharers: list[SlideEntry], progress: Progress) -> str:
    """That of the file which the work was made for. If that file is gone, the slide is taken to be it."""
    listed = [each.located(project.folder) for each in sharers]
    paths = [work.corrected.path] if work.corrected else []
    paths += [path for path in (*listed, slide.path.parent / work.slide_name) if path.name == work.slide_name]
    for path in paths:
        with suppress(PlutoError, OSError):
            made_for = slide if path == slide.path else open_slide(path, progress=progress)
            if made_for.released_fingerprint().startswith(work.folder.name):
                return made_for.identity(progress)
    return slide.identity(progress)
