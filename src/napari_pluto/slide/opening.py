"""From a path to a `Slide`, or to one line on why not."""

import hashlib
import os
from pathlib import Path

from PIL import UnidentifiedImageError

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.geometry import checked_mpp
from napari_pluto.slide.overview import with_cached_overview
from napari_pluto.slide.picture import array_level, open_picture
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiff import open_tiff

SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".scn", ".bif", ".ndpi", ".avs"),
    *(".dcm", ".mrxs", ".vms", ".vmu", ".svslide", ".czi", ".zarr", ".png", ".jpg", ".jpeg"),
)
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HASHED_WHOLE_BYTES = 32 * 2**20


def open_slide(path: str | os.PathLike[str], mpp: float | None = None) -> Slide:
    """Open an SVS, TIFF, PNG or JPEG file. `mpp`, in microns a pixel, overrides what the file says."""
    path = Path(path).expanduser().absolute()
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise PlutoError(f"{path} {cause}. Give the path of a slide file.")
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in _TIFF_MARKS
        levels, recorded = open_tiff(path) if is_tiff else (open_picture(path), None)
    except PlutoError:
        raise
    except PermissionError as error:
        raise PlutoError(f"{path} may not be read. Ask for permission to read it.") from error
    except UnidentifiedImageError as error:
        raise PlutoError(f"{path.name} is not an image. Give an SVS, TIFF, PNG or JPEG file.") from error
    except Exception as error:  # A parser that meets a damaged file may raise anything.
        raise PlutoError(f"{path.name} is cut off or damaged ({one_line(error)}). Copy it again.") from error
    return with_cached_overview(Slide(path, _fingerprint(path), recorded if mpp is None else checked_mpp(mpp), levels))


def array_slide(pixels: Pixels, mpp: float, name: str) -> Slide:
    return Slide(Path(name), hashlib.sha256(pixels.tobytes()).hexdigest(), checked_mpp(mpp), (array_level(pixels),))


def _fingerprint(path: Path) -> str:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        if size <= _HASHED_WHOLE_BYTES:
            digest.update(file.read())
        else:
            # Hashing gigabytes would hold up the first frame.
            samples, length = 128, 2**15
            for index in range(samples):
                file.seek(index * (size - length) // (samples - 1))
                digest.update(file.read(length))
    return digest.hexdigest()
