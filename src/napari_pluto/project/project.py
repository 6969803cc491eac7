"""A project is a folder that decides every figure. With none named, it is the default project in `PLUTO_HOME`."""

import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from napari_pluto import locations
from napari_pluto.atomic import move
from napari_pluto.errors import PlutoError
from napari_pluto.locks import folder_lock
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project import edits
from napari_pluto.project.entry import Options, Settings, SlideEntry
from napari_pluto.project.heads import ProjectHeads
from napari_pluto.project.migration import misreads, upgrade
from napari_pluto.project.recent import mark_recent, recent_projects
from napari_pluto.project.slide_list import Enrolment, SlideList
from napari_pluto.project.store import SlideStore, options_named
from napari_pluto.slide.opening import open_slide
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.corrections.corrections import Corrections
from napari_pluto.versioned import read_versioned, write_versioned
from napari_pluto.wording import interface, option

DATA_FOLDER = "pluto-results"
_SHELVED = "entry.json"

Out = str | os.PathLike[str] | None
"""A project's folder, or None for the default project."""


class _Record(BaseModel):
    format_version: Literal[1] = 1
    settings: Settings = Settings()
    last_options: dict[str, Options] = {}
    """Of the last run of each analysis over a cohort, for slides that are added later."""


class Project:
    def __init__(self, out: Out = None) -> None:
        """This touches no file. `open` also upgrades a folder of version 1."""
        home = locations.home().absolute()
        self.folder = home if out is None else Path(os.path.abspath(Path(out).expanduser()))  # noqa: PTH100
        self.is_default = self.folder.resolve() == home.resolve()
        self.data = self.folder / ("results" if self.is_default else DATA_FOLDER)
        """All but the exports."""
        self.slides = SlideList(self.data / "slides", self.folder)
        self.heads = ProjectHeads(self.data / "heads")
        self.misread_folders: set[str] = set()
        """The names of those that hold results of a misread slide, where nothing can be written."""
        self._file = self.data / "project.json"
        self._stems_by_folder: dict[str, list[str]] = {}

    @classmethod
    def open(cls, out: Out = None, progress: Progress = SILENT) -> Self:
        project = cls(out)
        if project.folder.is_file():
            raise PlutoError(f"{project.folder} is a file. Give {option('out')} a folder.")
        if project._file.exists():
            project._read()  # A newer one is refused at once.
        elif project.folder.is_dir():
            upgrade.upgrade(project, progress)
            if project.data.is_dir():
                with suppress(OSError):  # Where nothing can be written, it is upgraded in memory at each opening.
                    project.create()
        if project.exists:
            misreads.check_slides(project, progress, is_upgrade_saved=project._file.exists())
        return project

    @classmethod
    def last_used(cls, identity: str, progress: Progress = SILENT) -> Self:
        """The project in which a slide was last worked on, or else the default project."""
        folders = (folder for folder in recent_projects(identity) if cls(folder).exists)
        return cls.open(next(folders, None), progress)

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def exists(self) -> bool:
        return os.path.isdir(self.data)  # noqa: PTH112 - Path's may raise.

    def create(self) -> None:
        if not self._file.exists():
            self._change()

    @property
    def settings(self) -> Settings:
        return self._read().settings

    def choose(self, settings: Settings) -> None:
        """For every slide that does not override them."""
        self._change(settings=settings)

    def replace_settings(self, settings: Settings, amend: Callable[[dict[str, Options]], dict[str, Options]]) -> None:
        """`amend` gives what remains of the options of the last runs, which would otherwise override them."""
        with folder_lock(self.data):
            write_versioned(self._file, _Record(settings=settings, last_options=amend(self._read().last_options)))

    def last_options(self, name: str) -> list[Options]:
        return options_named(self._read().last_options, name)

    def remember_options(self, key: str, options: Options) -> None:
        self._change(last_options={key: options})

    def find_head(self, head: str | os.PathLike[str]) -> Path:
        return self.heads.find(os.fspath(head))

    def slide_folder(self, entry: SlideEntry) -> Path:
        """A folder of version 1 keeps its name until its slide has been hashed."""
        names = [name[:16] for name in (entry.identity, entry.released_fingerprint) if name]
        return next((self.data / name for name in names if (self.data / name).is_dir()), self.data / names[0])

    def stores(self) -> list[SlideStore]:
        """Of the slides that have been worked on. No slide is opened."""
        stores = (SlideStore(self, each) for each in self.slides.entries() if each.is_worked_on)
        return [store for store in stores if store.folder.name not in self.misread_folders]

    def store(
        self, slide: Slide, progress: Progress = SILENT, *, entry: SlideEntry | None = None, is_fresh: bool = False
    ) -> SlideStore:
        """Add the slide if it is new, and give its store.

        Its mpp is the one that it was opened with, or else the last that was used. For a fresh request, one that was
        only an earlier run's option gives way to the one that the user has chosen, and to the file's own.
        """
        with suppress(OSError):
            self.create()
        entry = self.enter(slide, entry or Enrolment(self.slides, progress).add(slide), progress)
        slide = slide.with_identity(entry.identity)
        mpp = self.mpp_for(slide, entry, is_fresh)
        store = SlideStore(self, entry if entry.mpp else self.slides.update(entry, mpp=mpp), slide, mpp)
        # The viewer names these itself, beside a button.
        for other in self.projects_with_unseen_edits(store) if interface() != "viewer" else ():
            folder, path, source = map(str, (self.folder, store.path, other.folder))
            cure = shlex.join(["napari-pluto", "project", "import", folder, path, "--from", source])
            if interface() == "python":
                cure = f"open_project({folder!r}).bring_in_edits({path!r}, source={source!r})"
            progress.warn(
                f"{store.name} has other edits in {other.title}, which are not used here. To use them: {cure}"
            )
        mark_recent(store.identity, self.folder)
        return store

    def enter(self, slide: Slide, entry: SlideEntry, progress: Progress) -> SlideEntry:
        """Hash the slide unless its files are unchanged, and the first time bring its work from the default project."""
        entry = self._identify(slide, entry, progress)
        return entry if self.is_default else self._follow_in(slide.with_identity(entry.identity), entry, progress)

    def mpp_for(self, slide: Slide, entry: SlideEntry, is_fresh: bool) -> float | None:
        standing = self.settings.overridden_by(entry.settings).mpp or slide.recorded_mpp
        return slide.given_mpp or ((standing or entry.mpp) if is_fresh else (entry.mpp or standing))

    @property
    def title(self) -> str:
        return "the default project" if self.is_default else str(self.folder)

    def projects_with_unseen_edits(self, store: SlideStore) -> list["Project"]:
        others = {project.folder: project for project in map(Project, [None, *recent_projects(store.identity)])}
        unseen = []
        for other in others.values():
            with suppress(PlutoError, OSError):  # Another project's faults are not this one's.
                if edits.has_unseen_edits(other.data / store.folder.name, store.folder):
                    unseen.append(other)
        return unseen

    def conflicts(self, store: SlideStore, source: "Project") -> list[str]:
        """The kinds of edit that were made to the slide both here and there, so that importing would replace ours."""
        return edits.conflicts(theirs.folder, store.folder) if (theirs := source._store_of(store)) else []

    def import_edits(self, store: SlideStore, source: "Project") -> list[str]:
        """Put a slide's edits and choices from another project in place of this one's. Names what was brought in."""
        theirs = source._store_of(store)
        if theirs is None or theirs.folder == store.folder:
            return []
        with folder_lock(store.folder):
            copied = edits.copy_edits(theirs.folder, store.folder, replaces=True)
        chosen = self._adopted(theirs)
        if store.entry.settings.overridden_by(chosen) != store.entry.settings:
            copied.append("choices of head, quality and mpp")
            store.entry = self.slides.change(
                store.entry,
                lambda entry: {"settings": entry.settings.overridden_by(chosen), "mpp": chosen.mpp or entry.mpp},
            )
        return copied

    def describe(self, slide: Slide, entry: SlideEntry, columns: Mapping[str, str], progress: Progress) -> SlideEntry:
        """Take a slide's label, patient and other columns from the user's list."""
        if not columns:
            return entry
        entry, others = self.recognise(slide, entry, progress), dict(columns)
        label, patient = others.pop("label", entry.label), others.pop("patient", entry.patient)
        return self.slides.update(entry, label=label, patient=patient, columns=entry.columns | others)

    def recognise(self, slide: Slide, entry: SlideEntry, progress: Progress) -> SlideEntry:
        """Call it before changing an entry, whose file may now hold another slide. A new slide is not hashed."""
        return self._identify(slide, entry, progress) if entry.identity else entry

    def remove_entry(self, entry: SlideEntry) -> None:
        self._shelve(entry)
        self.slides.remove(entry)

    def _shelve(self, entry: SlideEntry) -> None:
        """Keep what was said of a slide beside its edits, for when its pixels return under any name."""
        if entry.is_worked_on:
            write_versioned(self.slide_folder(entry) / _SHELVED, entry)

    def _fields_for_pixels(
        self, slide: Slide, entry: SlideEntry, identity: str, progress: Progress
    ) -> dict[str, object]:
        """Labels, settings and regions follow the pixels, so that files which swap names do not swap patients."""
        former = None
        if entry.identity:
            self._shelve(entry)
            former = next((each for each in self.slides.entries() if each.identity == identity), None)
        if former is None and (shelved := self.data / identity[:16] / _SHELVED).exists():
            former = read_versioned(shelved, SlideEntry, 1, "Delete it.", 200 << 20)
        if not entry.identity:
            given = {
                name: value for name, value in entry.own_fields().items() if value not in ("", None, {}, Settings())
            }
            return former.own_fields() | given if former else {}
        if entry.label or entry.patient or entry.columns or entry.settings != Settings():
            progress.warn(
                f"{slide.path.name} now has other pixels. The label, patient and settings that it had stay with the "
                "earlier ones."
            )
        return (former or SlideEntry(stem="", path="", width=0, height=0)).own_fields()

    def _identify(self, slide: Slide, entry: SlideEntry, progress: Progress) -> SlideEntry:
        stamp = slide.stamp()
        if not entry.identity or entry.stamp != stamp:
            identity = slide.identity(progress)
            fields: dict[str, object] = {"identity": identity, "stamp": stamp}
            if identity != entry.identity:
                fields |= self._fields_for_pixels(slide, entry, identity, progress)
                fields |= {"width": slide.width, "height": slide.height}
                fields["released_fingerprint"] = upgrade.released_fingerprint_for(self, slide, entry, progress)
            entry = self.slides.update(entry, **fields)
        if (folder := self.slide_folder(entry)).name != entry.identity[:16]:
            with suppress(OSError):  # It opens under its old name too.
                move(folder, self.data / entry.identity[:16])
        return entry

    def _follow_in(self, slide: Slide, entry: SlideEntry, progress: Progress) -> SlideEntry:
        """When a slide first enters, bring its work from the default project."""
        folder = self.slide_folder(entry)
        if edits.has_followed(folder) or not os.access(self.data, os.W_OK):
            return entry
        theirs = self._default._store_of(SlideStore(self, entry, slide))
        with folder_lock(folder, progress):
            if edits.has_followed(folder):
                return self.slides.update(entry)
            chosen = self._adopted(theirs) if theirs else Settings()
            # The mark that the edits have followed is written last, so that a killed run is finished by the next.
            entry = self.slides.change(
                entry, lambda now: {"settings": chosen.overridden_by(now.settings), "mpp": now.mpp or chosen.mpp}
            )
            copied = edits.copy_edits(theirs.folder if theirs else None, folder)
        copied += [f"head {self.heads.file(head).stem}" for head in chosen.heads.values()]
        copied += [f"quality {chosen.quality}"] if chosen.quality else []
        copied += [f"mpp {chosen.mpp:g}"] if chosen.mpp not in (None, slide.recorded_mpp) else []
        if copied:
            progress.warn(
                f"Your work on {slide.path.name} in the viewer is copied into this project: {', '.join(copied)}."
            )
        return entry

    def _store_of(self, other: SlideStore) -> SlideStore | None:
        """This project's store of a slide that another project has. Results of a misread are put away first."""
        if not self.exists:
            return None
        name = other.identity
        if not (self.data / name[:16]).is_dir():
            name = other.entry.released_fingerprint
            if "slide" in vars(other) or (name and misreads.as_released(other.project, name).exists()):
                name = upgrade.released_fingerprint_for(self, other.slide, None)
        if not name or not (self.data / name[:16]).is_dir():
            return None
        if name[:16] not in self._stems_by_folder:
            self._stems_by_folder = {}
            for store in self.stores():
                self._stems_by_folder.setdefault(store.folder.name, []).append(store.entry.stem)
        entries = filter(None, map(self.slides.get, self._stems_by_folder.get(name[:16], [])))
        found = [store for each in entries if (store := SlideStore(self, each)).folder.name == name[:16]]
        return min(found, key=lambda each: each.path != other.path, default=None)

    @cached_property
    def _default(self) -> "Project":
        return Project.open(None)

    def _adopted(self, theirs: SlideStore) -> Settings:
        """A slide's choices in another project, with their heads copied into this one."""
        chosen = theirs.settings
        files = {kind: theirs.project.heads.file(reference) for kind, reference in chosen.heads.items()}
        heads = {kind: self.heads.keep(file) for kind, file in files.items() if file.exists()}
        return chosen.model_copy(update={"heads": heads})

    def _read(self) -> _Record:
        if not self._file.exists():
            return _Record()
        return read_versioned(self._file, _Record, 1, "Put back a copy, or delete it to use the defaults.", 200 << 20)

    def _change(self, settings: Settings | None = None, last_options: dict[str, Options] | None = None) -> None:
        with folder_lock(self.data):
            record, latest = self._read(), last_options or {}
            record.settings = record.settings.overridden_by(settings or Settings())
            record.last_options = {key: each for key, each in record.last_options.items() if key not in latest} | latest
            write_versioned(self._file, record)


def store_for(slide: Slide | str | os.PathLike[str], out: Out, progress: Progress = SILENT) -> SlideStore:
    """For a public function's first argument and its `out`."""
    opened = slide if isinstance(slide, Slide) else open_slide(slide)
    return Project.open(out, progress).store(opened, progress, is_fresh=True)


def open_corrections(slide: Slide | str | os.PathLike[str], kind: str = "nuclei", out: Out = None) -> Corrections:
    """The user's corrections to a slide's nuclei or glands, in the project `out` or else the default project."""
    return Project.open(out).store(slide if isinstance(slide, Slide) else open_slide(slide)).corrections(kind)
