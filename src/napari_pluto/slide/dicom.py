"""DICOM slides: a series of files in one folder, a level in each."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import not_brightfield
from napari_pluto.slide.slide import Scan
from napari_pluto.slide.vendors import open_vendor

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_SERIES_TAG = 0x0020000E
_BITS_TAG = 0x00280100
_END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"


def is_dicom(path: Path) -> bool:
    """Archives name these files by their UID, or give them no suffix."""
    with suppress(OSError):
        if (path.suffix.lower() in ("", ".dcm", ".dicom") or path.suffix[1:].isdigit()) and path.is_file():
            with path.open("rb") as file:
                return file.read(132)[128:] == b"DICM"
    return False


def dicom_series(folder: Path) -> list[list[Path]]:
    """The files of each slide in a folder."""
    series = defaultdict(list)
    for path in filter(is_dicom, sorted(folder.glob("[!.]*"))):
        try:
            header = _header(path, _SERIES_TAG)
            if header.get("SOPClassUID") == _WHOLE_SLIDE:
                series[header["SeriesInstanceUID"].value].append(path)
        except Exception:  # One damaged file must not hide its neighbours. Opened by itself, it is reported.
            continue
    return list(series.values())


def open_dicom(path: Path) -> Scan:
    """`path` is any file of the series, or its folder."""
    found = dicom_series(path) if path.is_dir() else [files for files in dicom_series(path.parent) if path in files]
    if len(found) > 1:
        raise PlutoError(f"{path} holds {len(found)} DICOM slides. Give one file of the slide that you want.")
    if not found:
        raise PlutoError(f"{path.name} is cut off, or is not a DICOM whole-slide image. Give a file of the slide.")
    files = found[0]
    headers = {file: _header(file, _BITS_TAG) for file in files}
    if all(header.get("SamplesPerPixel", 3) != 3 or header.get("BitsAllocated", 8) != 8 for header in headers.values()):
        raise not_brightfield(path, "fluorescence or 16-bit channels")
    # In an order that renaming leaves alone.
    scan = open_vendor(files[0], sorted(files, key=lambda file: str(headers[file].get("SOPInstanceUID"))))
    if not all(map(_ends_whole, files)):
        # Reading a last frame may walk the whole file, so it is only done on suspicion.
        for level in scan.levels:
            level.read(slice(level.height - 1, level.height), slice(level.width - 1, level.width))
    return scan


def _header(path: Path, last_tag: int) -> Any:
    from pydicom.filereader import read_partial

    with path.open("rb") as file:
        return read_partial(file, stop_when=lambda tag, *_: tag > last_tag)


def _ends_whole(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-len(_END_OF_FRAMES), 2)
        return file.read() == _END_OF_FRAMES
