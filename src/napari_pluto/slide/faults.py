"""What is wrong with a slide, in the same words for every format."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_pluto.errors import PlutoError, one_line

_LARGEST_MACRO_PIXELS = 16_000_000


def cut_off(path: Path) -> PlutoError:
    return PlutoError(f"{path.name} is cut off: part of the file is missing. Copy it again.")


def not_brightfield(path: Path, cause: str = "fluorescence, 16-bit or stacked channels") -> PlutoError:
    return PlutoError(f"{path.name} has {cause}. Give an 8-bit RGB brightfield image of one plane.")


def scenes_warning(path: Path, pixel_counts: Iterable[float]) -> str:
    scenes = sum(count > _LARGEST_MACRO_PIXELS for count in pixel_counts)
    return f"{path.name} holds {scenes} scans, and only the largest is read. Save each apart." if scenes > 1 else ""


@contextmanager
def damaged_pixels(path: Path) -> Iterator[None]:
    try:
        yield
    except (PlutoError, MemoryError):
        raise
    except Exception as error:  # Every codec has errors of its own.
        raise PlutoError(f"{path.name} has cut off or damaged pixels ({one_line(error)}). Copy it again.") from error
