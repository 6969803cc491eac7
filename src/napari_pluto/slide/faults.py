"""What is wrong with a slide, in the same words for every format. Only a damaged file is called damaged."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_pluto.errors import PlutoError, one_line

MAX_SIDE = 1_000_000
MAX_COARSEST_PIXELS = 30_000_000_000
"""An overview is built from all of them."""
CONVERT = "Convert it to an RGB OME-TIFF, for example with QuPath or bioformats2raw."
# Codecs and OpenSlide have one type of error each, so only its text tells the cause.
_UNSUPPORTED = re.compile(
    r"NotImplemented|ImportError|not supported|unsupported(?! marker)|not a known|not available|requires the", re.I
)
_DAMAGED = re.compile(
    r"truncat|premature|corrupt|broken|short read|read failed|\bEOF|end of|past end|(can't|couldn't|cannot) (read|seek)"
    r"|unpack|JSONDecode|not enough|not a (JPEG|PNG|TIFF)",
    re.I,
)


class UnsupportedSlideError(PlutoError):
    """The file may well be sound, but holds something that is not read."""


def cut_off(path: Path) -> PlutoError:
    return PlutoError(f"{path.name} is cut off: part of the file is missing. Copy it again.")


def unsupported(path: Path, what: str, way_round: str = CONVERT) -> PlutoError:
    """`what` follows the file's name, as in "has overlapping tiles"."""
    return UnsupportedSlideError(f"{path.name} {what}, which napari-pluto does not read. {way_round}")


def not_brightfield(path: Path, cause: str) -> PlutoError:
    return UnsupportedSlideError(f"{path.name} has {cause}. Give an RGB brightfield image of one plane.")


def focal_stack(path: Path, count: int) -> PlutoError:
    return UnsupportedSlideError(
        f"{path.name} is a stack of {count} focal planes. Give the sharpest plane, or an extended-focus image, as a "
        "file of its own. The scanner's viewer or Bio-Formats can write one."
    )


def too_large(path: Path, width: int, height: int, limit: str, cure: str) -> PlutoError:
    return PlutoError(f"{path.name} is too large: it declares {width:,} × {height:,} px, and {limit}. {cure}")


def too_few_tiles(path: Path, width: int, height: int) -> PlutoError:
    return PlutoError(
        f"{path.name} is damaged: it declares {width:,} × {height:,} px, which is too large for the pixels that it "
        "holds. Make it anew from its source."
    )


def require_size(path: Path, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise too_large(path, width, height, f"a side may have {MAX_SIDE:,}", "Give a part of it.")
    if min(width, height) < 1:
        raise PlutoError(f"{path.name} declares {width} × {height} px, so it has no pixels. Give another file.")


def require_pyramid(path: Path, coarsest_width: int, coarsest_height: int) -> None:
    if coarsest_width * coarsest_height > MAX_COARSEST_PIXELS:
        limit = f"the coarsest level may have {MAX_COARSEST_PIXELS // 10**9} gigapixels"
        raise too_large(path, coarsest_width, coarsest_height, limit, "Give it a pyramid of levels.")


def unopenable(path: Path, error: Exception) -> PlutoError:
    if _says(error, _DAMAGED) and not _says(error, _UNSUPPORTED):
        return PlutoError(f"{path.name} is cut off or damaged ({one_line(error)}). Copy it again.")
    return PlutoError(
        f"{path.name} cannot be read ({one_line(error)}). If another viewer opens it, it is a rare form of its format. "
        + CONVERT
    )


@contextmanager
def damaged_pixels(path: Path) -> Iterator[None]:
    try:
        yield
    except (PlutoError, MemoryError):
        raise
    except Exception as error:  # Every codec has errors of its own.
        if _says(error, _UNSUPPORTED):
            raise unsupported(path, f"stores its pixels in a rare way ({one_line(error)})") from error
        raise PlutoError(f"{path.name} has cut off or damaged pixels ({one_line(error)}). Copy it again.") from error


def _says(error: Exception, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(f"{type(error).__name__} {error}"))
