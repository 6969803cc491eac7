"""DICOM slides: a series of files in one folder, a level in each."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import cut_off, not_brightfield
from napari_pluto.slide.formats.vendors import open_vendor
from napari_pluto.slide.identity import Extents, Part, PixelSource, described
from napari_pluto.slide.slide import Scan

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_SERIES_TAG = 0x0020000E
_BITS_TAG = 0x00280100
_END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"
_PADDING = b"\xfc\xff\xfc\xff"
_TAIL_BYTES = 2**16
_OTHER_PICTURES = {"LABEL", "OVERVIEW", "THUMBNAIL"}
_GEOMETRY = (
    *("TotalPixelMatrixColumns", "TotalPixelMatrixRows", "Columns", "Rows", "NumberOfFrames"),
    *("PhotometricInterpretation", "PlanarConfiguration", "ConcatenationFrameOffsetNumber"),
)


def is_dicom(path: Path) -> bool:
    """Archives name these files by their UID, or give them no suffix."""
    with suppress(OSError):
        if (path.suffix.lower() in ("", ".dcm", ".dicom") or path.suffix[1:].isdigit()) and path.is_file():
            with path.open("rb") as file:
                return file.read(132)[128:] == b"DICM"
    return False


def dicom_series(folder: Path) -> list[list[Path]]:
    """The files of each slide in a folder. One that is too damaged to tell belongs to a folder's only slide."""
    series, damaged = defaultdict(list), []
    for path in sorted(folder.glob("[!.]*")):
        # A copy that was stopped leaves a file that is empty, or all zeros.
        if not (is_dicom(path) or (path.suffix.lower() == ".dcm" and path.is_file())):
            continue
        try:
            header = _header(path, _SERIES_TAG)
            if (header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID) == _WHOLE_SLIDE:
                series[header.SeriesInstanceUID].append(path)
        except Exception:  # It must not hide the other slides. Opening it says what is wrong.
            damaged.append(path)
    return [files + damaged if len(series) == 1 else files for files in series.values()]


def open_dicom(path: Path) -> Scan:
    """`path` is any file of the series, or its folder."""
    found = dicom_series(path) if path.is_dir() else [files for files in dicom_series(path.parent) if path in files]
    if len(found) > 1:
        raise PlutoError(f"{path} holds {len(found)} DICOM slides. Give one file of the slide that you want.")
    if not found:
        raise PlutoError(f"{path.name} is cut off, or is not a DICOM whole-slide image. Give a file of the slide.")
    headers = {file: _header(file, _BITS_TAG) for file in found[0] if is_dicom(file)}
    for file in found[0]:
        # OpenSlide would pass over it, and give a coarser level as the first.
        if file not in headers or not _is_whole(file, headers[file]):
            raise cut_off(file)
    largest = max(headers.values(), key=lambda header: header.Rows * header.Columns * _frames(header))
    if (largest.SamplesPerPixel, largest.BitsAllocated) != (3, 8):
        raise not_brightfield(path, "fluorescence or 16-bit channels")
    files = sorted(headers, key=lambda file: str(headers[file].get("SOPInstanceUID")))
    levels = [file for file in files if not _OTHER_PICTURES & set(headers[file].get("ImageType") or ())]
    return open_vendor(found[0][0], PixelSource(files, partial(_parts, levels)))


def _parts(levels: list[Path]) -> Iterator[Part]:
    """In an order that depends on no name or UID, since de-identifying changes those."""
    for *_, layout, frames in sorted(map(_stored_frames, levels), key=lambda found: found[:-1]):
        yield layout
        yield frames


def _stored_frames(path: Path) -> tuple[bytes, int, bytes, Extents]:
    """A level's geometry, its number among the files that share that, its frames' places, and its frames."""
    from pydicom import dcmread

    with path.open("rb") as file:
        header = dcmread(file, stop_before_pixels=True)
        syntax = header.file_meta.TransferSyntaxUID
        file.seek(4 if syntax.is_implicit_VR else 8, os.SEEK_CUR)
        count, start = int.from_bytes(file.read(4), "little"), file.tell()
        if syntax.is_encapsulated:
            start += 8 + int.from_bytes(file.read(8)[4:], "little")  # The first item is a table of offsets.
            tail_start = file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            count = tail_start + file.read().rindex(_END_OF_FRAMES) - start
    places = [
        (int(place.ColumnPositionInTotalImagePixelMatrix), int(place.RowPositionInTotalImagePixelMatrix))
        for frame in header.get("PerFrameFunctionalGroupsSequence") or ()
        for place in frame.get("PlanePositionSlideSequence") or ()
    ]
    geometry = described([str(header.get(name)) for name in _GEOMETRY], str(syntax) if syntax.is_encapsulated else "")
    return (
        geometry,
        int(header.get("InstanceNumber") or 0),
        geometry + described(places),
        Extents(path, [start], [count]),
    )


def _header(path: Path, last_tag: int) -> Any:
    from pydicom.filereader import read_partial  # Slow to import, and most users have no DICOM.

    with path.open("rb") as file:
        return read_partial(file, stop_when=lambda tag, *_: tag > last_tag)


def _frames(header: Any) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _is_whole(path: Path, header: Any) -> bool:
    size = path.stat().st_size
    if "BitsAllocated" not in header:
        return False
    if not header.file_meta.TransferSyntaxUID.is_encapsulated:
        return size > header.Rows * header.Columns * header.SamplesPerPixel * _frames(header)
    with path.open("rb") as file:
        file.seek(max(0, size - _TAIL_BYTES))
        tail = file.read()
    return tail.endswith(_END_OF_FRAMES) or _END_OF_FRAMES + _PADDING in tail
