"""The slides that a command's arguments name: files, folders of them, and tables that list them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.slide.opening import SUFFIXES
from napari_pluto.tables import read_table


@dataclass(frozen=True)
class ListedSlide:
    path: Path
    mpp: float | None = None


def list_slides(arguments: Iterable[Path]) -> list[ListedSlide]:
    slides = []
    for path in arguments:
        if path.is_dir():
            found = [ListedSlide(file) for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in SUFFIXES]
        elif path.suffix.lower() in (".csv", ".tsv") and path.is_file():
            found = _read_list(path)
        else:
            found = [ListedSlide(path)]
        if not found:
            raise PlutoError(f"{path} holds no slides. They must end in one of: {', '.join(SUFFIXES)}.")
        slides += found
    return list(dict.fromkeys(slides))


def _read_list(path: Path) -> list[ListedSlide]:
    slides = []
    for row in read_table(path, required=("slide",)):
        if not row.cells.get("slide"):
            raise PlutoError(f"{row.place} names no slide. Fill it in, or delete the row.")
        # A list that was made on Windows has backslashes, and Windows takes slashes too.
        slides.append(ListedSlide(path.parent / row.cells["slide"].replace("\\", "/"), row.number("mpp")))
    return slides
