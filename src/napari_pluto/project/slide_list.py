"""A project's slide list: one small file for each slide, so that workers on many machines can update it."""

import errno
import hashlib
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.locations import stem_of
from napari_pluto.locks import folder_lock
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.entry import SlideEntry, paths_of
from napari_pluto.slide.slide import Slide
from napari_pluto.versioned import read_versioned, write_versioned

_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)


class SlideList:
    """Where nothing can be written, changes last as long as this object, so that results can still be looked at."""

    def __init__(self, folder: Path, project_folder: Path) -> None:
        self._folder, self.project_folder = folder, project_folder
        self._unsaved: dict[str, SlideEntry] = {}

    def entries(self, prefix: str = "") -> list[SlideEntry]:
        """In order of their stems, which may be required to begin with `prefix`."""
        saved = (name.removesuffix(".json") for name in self._file_names())
        names = sorted({name for name in (*saved, *self._unsaved) if name.startswith(prefix.casefold())})
        # A rename that was killed leaves one entry under both names.
        return list({entry.id: entry for name in names if (entry := self.get(name))}.values())

    def get(self, stem: str) -> SlideEntry | None:
        if entry := self._unsaved.get(stem.casefold()):
            return entry
        if not (file := self._file(stem)).exists():
            return None
        entry = read_versioned(file, SlideEntry, 1, "Delete it, and add the slide again.", 200 << 20)
        if entry.stem.casefold() != stem.casefold():
            raise PlutoError(f"{file} names another slide. Delete it, and add the slide again.")
        return entry

    def change(self, entry: SlideEntry, fields_for: Callable[[SlideEntry], dict[str, object]]) -> SlideEntry:
        """Change some fields of the entry as it is now, which another process may have changed since it was read."""
        present = self._present(entry)
        changed = present.model_copy(update=fields_for(present))
        # The order of the last options says which run was the latest, and `==` ignores it.
        if changed == present and list(changed.last_options) == list(present.last_options):
            return present
        with self.editing() as save:
            present = self._present(entry)
            return save(present.model_copy(update=fields_for(present)))

    def update(self, entry: SlideEntry, **fields: object) -> SlideEntry:
        return self.change(entry, lambda _: fields)

    def remove(self, entry: SlideEntry) -> None:
        with folder_lock(self._folder):
            self.drop(entry.stem)

    def drop(self, stem: str) -> None:
        """For a caller that holds the lock."""
        if not self._unsaved:
            self._file(stem).unlink(missing_ok=True)
        self._unsaved.pop(stem.casefold(), None)

    @contextmanager
    def editing(self) -> Iterator[Callable[[SlideEntry], SlideEntry]]:
        """Hold the list's lock, and give the function that saves an entry."""

        def write(entry: SlideEntry) -> SlideEntry:
            write_versioned(self._file(entry.stem), entry)
            return entry

        def hold(entry: SlideEntry) -> SlideEntry:
            self._unsaved[entry.stem.casefold()] = entry
            return entry

        with ExitStack() as stack:
            try:
                stack.enter_context(folder_lock(self._folder))
                save = write
            except OSError as error:
                if error.errno not in _READ_ONLY:
                    raise
                save = hold
            yield save

    def at_path(self, path: Path) -> SlideEntry | None:
        """Links to one file under two names are two slides, since the user expects files under both."""
        return next((each for each in self.namesakes(path) if self._located(each).resolve() == path.resolve()), None)

    def is_missing(self, entry: SlideEntry) -> bool:
        return not os.path.exists(self._located(entry))  # noqa: PTH110 - Path's may raise.

    def _located(self, entry: SlideEntry) -> Path:
        return entry.located(self.project_folder)

    def namesakes(self, path: Path) -> Iterator[SlideEntry]:
        """The one with the plain stem comes first, since finding it needs no listing."""
        stem = stem_of(path)
        for lookup in (lambda: [self.get(stem)], lambda: self.entries(f"{stem}-")):
            yield from (each for each in lookup() if each and stem_of(self._located(each)) == stem)

    def _present(self, entry: SlideEntry) -> SlideEntry:
        found = self.get(entry.stem)
        if found is None or found.id != entry.id:
            found = next((each for each in self.entries() if each.id == entry.id), None)
        if found is None:
            raise PlutoError(f"{self._located(entry).name} was removed from the project. Open or add it again.")
        return found

    def _file_names(self) -> list[str]:
        names = os.listdir(self._folder) if self._folder.is_dir() else []  # noqa: PTH208 - It is many times quicker.
        return [name for name in names if name.endswith(".json")]

    def _file(self, stem: str) -> Path:
        # Folded, because Windows and macOS take names that differ in case for one file.
        return self._folder / f"{stem.casefold()}.json"

    def free_stem(self, path: Path, own_id: str) -> str:
        stem = stem_of(path)
        while (holder := self.get(stem)) and holder.id != own_id:
            stem += f"-{hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:6]}"
        return stem


class Enrolment:
    """Adds one batch of slides to a list. A slide that was moved, copied or renamed gets its old entry."""

    def __init__(self, slides: SlideList, progress: Progress = SILENT) -> None:
        self._slides, self._progress = slides, progress
        self._enrolled: set[str] = set()

    def add(self, slide: Slide) -> SlideEntry:
        """The slide is hashed only if the list may have it under another path."""
        paths = paths_of(slide.path, self._slides.project_folder)
        entry = self._slides.at_path(slide.path) or self._add(slide, self._earlier(slide, self._enrolled), paths)
        self._enrolled.add(entry.id)
        return self._slides.update(entry, **paths)

    def move(self, entry: SlideEntry, slide: Slide) -> SlideEntry:
        """For a caller that knows this to be the entry's slide, at a place that no other entry has."""
        return self._add(slide, self._slides.update(entry), paths_of(slide.path, self._slides.project_folder))

    def _add(self, slide: Slide, earlier: SlideEntry | None, paths: dict[str, str]) -> SlideEntry:
        with self._slides.editing() as save:
            if entry := self._slides.at_path(slide.path):  # Another process has just added it.
                return entry
            entry = earlier or SlideEntry(stem="", width=slide.width, height=slide.height, path="")
            keeps_name = earlier is not None and stem_of(Path(earlier.path)) == stem_of(slide.path)
            stem = entry.stem if keeps_name else self._slides.free_stem(slide.path, entry.id)
            first_path = entry.first_path if keeps_name else "" if stem == stem_of(slide.path) else str(slide.path)
            moved = save(entry.model_copy(update={"stem": stem, "first_path": first_path, **paths}))
            if earlier and earlier.stem.casefold() != stem.casefold():
                self._slides.drop(earlier.stem)
            return moved

    def _earlier(self, slide: Slide, taken: Collection[str]) -> SlideEntry | None:
        namesakes = list(self._slides.namesakes(slide.path))
        for entry in (*namesakes, *self._missing):
            # Version 1 did not turn pictures upright.
            if entry.id in taken or sorted((entry.width, entry.height)) not in (
                sorted((slide.width, slide.height)),
                [0, 0],
            ):
                continue
            if entry.identity:
                is_same = entry.identity == slide.identity(self._progress)
            elif entry.released_fingerprint:
                # That fingerprint skips most of a large slide, so it does not tell two that both exist apart.
                is_same = self._slides.is_missing(entry) and slide.released_fingerprint().startswith(
                    entry.released_fingerprint
                )
            else:
                is_same = entry in namesakes and self._slides.is_missing(entry)
            if is_same:
                return entry
        return None

    @cached_property
    def _missing(self) -> list[SlideEntry]:
        return list(filter(self._slides.is_missing, self._slides.entries()))
