"""Plain pictures, which can only be unpacked whole."""

import threading
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import cut_off, damaged_pixels, not_brightfield
from napari_pluto.slide.slide import LARGE_PIXELS, MAX_WHOLE_PIXELS, Level, Scan, require_readable

# Named readers, because Image.open has a lower limit of its own, which only a global can raise.
_READERS = {b"\x89P": PngImagePlugin.PngImageFile, b"\xff\xd8": JpegImagePlugin.JpegImageFile}
_END_MARKS = {"PNG": b"IEND", "JPEG": b"\xff\xd9"}
_TAIL_BYTES = 2**20
_ROWS = 1024


def open_picture(path: Path) -> Scan:
    """A picture's dpi describes a printer or a screen, so it has no mpp. A large one is unpacked at its first read."""
    with path.open("rb") as file:
        reader = _READERS.get(file.read(2), Image.open)
    with reader(path) as image:
        (width, height), profile = image.size, image.info.get("icc_profile")
        if width * height > MAX_WHOLE_PIXELS:
            raise PlutoError(f"{path.name} is too large for a plain picture. Save it as a tiled TIFF.")
        if image.mode.startswith(("I", "F")):
            raise not_brightfield(path, "16-bit or fluorescence channels")
        if width * height <= LARGE_PIXELS:
            return Scan((array_level(on_white(image)),), [path], icc_profile=profile)
        require_end_mark(path, str(image.format))
    turn = threading.Lock()

    @cache
    def unpacked() -> Image.Image:
        whole = reader(path)
        whole.load()
        return whole

    def read(rows: slice, columns: slice) -> Pixels:
        require_readable(columns.stop - columns.start, rows.stop - rows.start)
        with turn, damaged_pixels(path):
            whole = unpacked()
        tops = range(rows.start, rows.stop, _ROWS)
        bands = (whole.crop((columns.start, top, columns.stop, min(top + _ROWS, rows.stop))) for top in tops)
        return np.concatenate([on_white(band) for band in bands])

    return Scan((Level(width, height, read, piecewise=False),), [path], icc_profile=profile)


def require_end_mark(path: Path, kind: str) -> None:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        if _END_MARKS.get(kind, b"") not in file.read():
            raise cut_off(path)


def array_level(pixels: Pixels) -> Level:
    return Level(pixels.shape[1], pixels.shape[0], lambda rows, columns: pixels[rows, columns])


def on_white(image: Image.Image) -> Pixels:
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        if image.getchannel("A").getextrema()[0] != 255:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        return np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(image.height, image.width, 3)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
