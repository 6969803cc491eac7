"""Plain pictures, which can only be unpacked whole."""

import mmap
import re
import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from napari_pluto.arrays import Pixels
from napari_pluto.slide.faults import cut_off, damaged_pixels, not_brightfield, require_size, too_large
from napari_pluto.slide.formats.channels import depth_shift, require_sample_type, to_bytes
from napari_pluto.slide.formats.orientation import orientation_parts, upright_level
from napari_pluto.slide.identity import Extents, Part, PixelSource, described
from napari_pluto.slide.misread import COLOURS, ORIENTATION, STEPS, Misread, causes_of
from napari_pluto.slide.slide import LARGE_PIXELS, MAX_WHOLE_PIXELS, Level, Scan, require_readable

# Named readers, because Image.open has a lower limit of its own, which only a global can raise.
_READERS = {b"\x89P": PngImagePlugin.PngImageFile, b"\xff\xd8": JpegImagePlugin.JpegImageFile}
_END_MARKS = {"PNG": b"IEND", "JPEG": b"\xff\xd9"}
_ROWS = 1024
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_END_OF_IMAGE, _START_OF_SCAN, _ADOBE, _COMMENT = 0xD9, 0xDA, 0xEE, 0xFE


def open_picture(path: Path) -> Scan:
    """A picture's dpi describes a printer or a screen, so it has no mpp. A large one is unpacked at its first read."""
    with path.open("rb") as file:
        start = file.read(26)
    reader = _READERS.get(start[:2], Image.open)
    with reader(path) as image:
        (width, height), profile, kind = image.size, image.info.get("icc_profile"), str(image.format)
        _require_readable(path, image)
        is_deep, is_small = kind == "PNG" and start[24] == 16, width * height <= LARGE_PIXELS
        if is_deep:
            require_sample_type(path, np.dtype(np.uint16), is_colour=bool(start[25] & 2))
        if is_deep or not is_small:
            require_end_mark(path, kind)
        small = array_level(on_white(image)) if is_small and not is_deep else None
        # The PNG reader's own method would unpack the picture, to look for EXIF after it.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    unpacked = cache(partial(_unpack_deep, path) if is_deep else partial(_unpack, reader, path))
    level = small or _unpacked_when_read(path, width, height, lambda: unpacked()[0])
    stored = partial(_jpeg_parts, path) if kind in ("JPEG", "MPO") else partial(decoded_parts, level)
    source = PixelSource([path], lambda: chain(orientation_parts(orientation), stored()))

    def misread() -> Misread:
        is_turned = orientation in STEPS
        causes = causes_of({COLOURS: is_deep and unpacked()[1] < 8, ORIENTATION: is_turned})
        return Misread(causes, size=(width, height) if is_turned else None, orientation=orientation)

    return Scan((upright_level(level, orientation),), source, icc_profile=profile, misread=misread)


def _require_readable(path: Path, image: Image.Image) -> None:
    require_size(path, *image.size)
    if image.width * image.height > MAX_WHOLE_PIXELS:
        limit = f"a plain picture may have {MAX_WHOLE_PIXELS // 10**6} megapixels"
        raise too_large(path, *image.size, limit, "Convert it to a tiled TIFF.")
    if image.mode.startswith(("I", "F")):
        raise not_brightfield(path, "one 16-bit channel, as a fluorescence image does")
    if image.format != "MPO" and getattr(image, "is_animated", False):  # A camera's further pictures are previews.
        raise not_brightfield(path, "a stack of frames")


def _unpack(reader: Callable[[Path], Image.Image], path: Path) -> tuple[Image.Image, int]:
    whole = reader(path)
    whole.load()
    return whole, 8


def _unpack_deep(path: Path) -> tuple[Image.Image, int]:
    """A 16-bit PNG, and the bits that were dropped. Pillow keeps the upper eight, which a camera may leave empty."""
    import imagecodecs  # The trainers read pictures too, on machines that may lack it.

    with damaged_pixels(path):
        samples = imagecodecs.png_decode(path.read_bytes())
    height, width = samples.shape[:2]
    shift = depth_shift(Level(width, height, lambda rows, columns: to_bytes(samples[rows, columns, :3], 8)))
    return Image.fromarray(to_bytes(samples, shift)), shift


def _unpacked_when_read(path: Path, width: int, height: int, unpacked: Callable[[], Image.Image]) -> Level:
    turn = threading.Lock()

    def read(rows: slice, columns: slice) -> Pixels:
        require_readable(columns.stop - columns.start, rows.stop - rows.start)
        with turn, damaged_pixels(path):
            whole = unpacked()
        tops = range(rows.start, rows.stop, _ROWS)
        bands = (whole.crop((columns.start, top, columns.stop, min(top + _ROWS, rows.stop))) for top in tops)
        return np.concatenate([on_white(band) for band in bands])

    return Level(width, height, read, piecewise=width * height <= LARGE_PIXELS)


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


def require_end_mark(path: Path, kind: str) -> None:
    mark = _END_MARKS.get(kind, b"")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # A phone may append a video, and a JPEG's thumbnail has an end mark of its own.
        if data.rfind(mark) < (_start_of_scan(data) if kind == "JPEG" else 0):
            raise cut_off(path)


def _start_of_scan(data: mmap.mmap) -> int:
    start = _next_marker(data, 2)
    while start < len(data) and data[start + 1] != _START_OF_SCAN:
        start = _next_marker(data, start + 2 + int.from_bytes(data[start + 2 : start + 4], "big"))
    return start


def array_level(pixels: Pixels) -> Level:
    return Level(pixels.shape[1], pixels.shape[0], lambda rows, columns: pixels[rows, columns])


def on_white(image: Image.Image) -> Pixels:
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        if image.getchannel("A").getextrema()[0] != 255:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        return np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(image.height, image.width, 3)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
