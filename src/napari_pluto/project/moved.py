"""Finding a project's missing slides again, in a folder that the user points at."""

from collections import Counter, defaultdict
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from napari_pluto.errors import PlutoError
from napari_pluto.progress import QUIET, Progress
from napari_pluto.project.entry import SlideEntry
from napari_pluto.project.project import Project
from napari_pluto.project.slide_list import Enrolment
from napari_pluto.slide.finder import slides_in
from napari_pluto.slide.opening import SUFFIXES, open_slide

_LOOKING = "Looking for the missing slides"


def find_moved(project: Project, folder: Path, progress: Progress) -> int:
    """A slide that has been worked on is known by its pixels, and any other by its name and size."""
    missing = {entry.id: entry for entry in project.slides.entries() if project.slides.is_missing(entry)}
    count, files = len(missing), defaultdict(list)
    for path in slides_in(folder.absolute(), True, SUFFIXES) if missing else ():
        progress.stage(_LOOKING)
        if project.slides.at_path(path) is None:
            files[path.name].append(path)

    def take(path: Path, entries: list[SlideEntry]) -> None:
        progress.stage(_LOOKING, count - len(missing), count)
        entries = [entry for entry in entries if entry.id in missing]
        with suppress(PlutoError):  # A file that does not open is not the slide.
            if entries and project.slides.at_path(path) is None:
                slide = open_slide(path, progress=QUIET)
                for entry in (each for each in entries if (each.width, each.height) == (slide.width, slide.height)):
                    if entry.identity:
                        is_same = slide.identity(progress) == entry.identity
                    else:
                        is_same = slide.released_fingerprint().startswith(entry.released_fingerprint)
                    if is_same:
                        Enrolment(project.slides).move(missing.pop(entry.id), slide)
                        return

    # Of namesakes, the one whose folders are named most alike comes first. A tie is left to the pixels.
    pairs = [
        (_shared_names(entry.path, path), entry, path)
        for entry in missing.values()
        for path in files[PureWindowsPath(entry.path).name]
    ]
    ties = Counter((shared, each) for shared, entry, path in pairs for each in (entry.id, path))
    for shared, entry, path in sorted(pairs, key=lambda pair: -pair[0]):
        if entry.identity or ties[shared, entry.id] == ties[shared, path] == 1:
            take(path, [entry])
    for path in (path for paths in files.values() for path in paths):
        take(path, [entry for entry in missing.values() if entry.identity])
    return count - len(missing)


def _shared_names(old: str, new: Path) -> int:
    """How many names two paths share at their ends. The old one may be from Windows, so either slash divides it."""
    pairs = zip(reversed(PureWindowsPath(old).parts), reversed(new.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
