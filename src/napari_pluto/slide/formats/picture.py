"""Plain pictures, which can only be unpacked whole."""

import mmap
import re
import threading
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from napari_pluto.arrays import Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import cut_off, damaged_pixels, not_brightfield
from napari_pluto.slide.identity import Extents, Part, PixelSource, described
from napari_pluto.slide.slide import LARGE_PIXELS, MAX_WHOLE_PIXELS, Level, Scan, require_readable

# Named readers, because Image.open has a lower limit of its own, which only a global can raise.
_READERS = {b"\x89P": PngImagePlugin.PngImageFile, b"\xff\xd8": JpegImagePlugin.JpegImageFile}
_END_MARKS = {"PNG": b"IEND", "JPEG": b"\xff\xd9"}
_TAIL_BYTES = 2**20
_ROWS = 1024
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_END_OF_IMAGE, _ADOBE, _COMMENT = 0xD9, 0xEE, 0xFE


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
            return _scan(path, image.format, array_level(on_white(image)), profile)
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

    return _scan(path, image.format, Level(width, height, read, piecewise=False), profile)


def _jpeg_parts(path: Path) -> Iterator[Part]:
    """The encoded bytes, since decoders differ slightly. Metadata and whatever follows the picture are left out."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = _next_marker(data, 2)
        while start < len(data) and (marker := data[start + 1]) != _END_OF_IMAGE:
            end = start + 2 + int.from_bytes(data[start + 2 : start + 4], "big")
            following = _next_marker(data, end)
            # Adobe's segment says which colours are stored. Without it they are YCbCr, which it calls 1.
            if marker == _ADOBE and data[start + 4 : start + 9] == b"Adobe" and data[end - 1] != 1:
                yield described(data[end - 1])
            elif not (0xE0 <= marker <= 0xEF or marker == _COMMENT):
                yield Extents(path, [start], [following - start])
            start = following


def _next_marker(data: mmap.mmap, start: int) -> int:
    found = _JPEG_MARKER.search(data, start)
    return found.start() if found else len(data)


def decoded_parts(level: Level) -> Iterator[Part]:
    for top in range(0, level.height, _ROWS):
        yield level.read(slice(top, min(top + _ROWS, level.height)), slice(0, level.width)).tobytes()


def _scan(path: Path, kind: str | None, level: Level, profile: bytes | None) -> Scan:
    parts = partial(_jpeg_parts, path) if kind in ("JPEG", "MPO") else partial(decoded_parts, level)
    return Scan((level,), PixelSource([path], parts), icc_profile=profile)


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
