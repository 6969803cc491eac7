"""DICOM slides: a series of files in one folder, a level in each."""

import mmap
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import imagecodecs

from napari_pluto.errors import PlutoError
from napari_pluto.slide.faults import cut_off, focal_stack, not_brightfield, require_size, too_few_tiles, unsupported
from napari_pluto.slide.formats.colours import has_colour_transform, jpeg_against_tags, looks_like_ycbcr
from napari_pluto.slide.formats.likeness import is_reduction
from napari_pluto.slide.formats.reduced_levels import Size, unpadded_size
from napari_pluto.slide.formats.vendors import RGB_CALLED_YCBCR, open_vendor
from napari_pluto.slide.identity import Extents, Part, PixelSource, described
from napari_pluto.slide.slide import Scan

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_SERIES_TAG = 0x0020000E
_SHARED_GROUPS_TAG = 0x52009229
_JPEG = "1.2.840.10008.1.2.4.50"
_JPEG_2000 = ("1.2.840.10008.1.2.4.90", "1.2.840.10008.1.2.4.91")
_SYNTAXES = ("1.2.840.10008.1.2.1", _JPEG, *_JPEG_2000)
"""Those that OpenSlide decodes."""
_START_OF_FRAMES = b"\xe0\x7f\x10\0OB\0\0\xff\xff\xff\xff"
_END_OF_FRAMES = b"\xfe\xff\xdd\xe0\0\0\0\0"
_LATER_ELEMENT = rb"(?:.[\x80-\xff]|[\xe1-\xff]\x7f)..[A-Z]{2}"
"""Padding, signatures and private elements may follow the pixels, whose group is 7FE0."""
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
        raise _no_slide(path)
    headers = {file: _header(file, _SHARED_GROUPS_TAG) for file in found[0] if is_dicom(file)}
    for file in found[0]:
        # OpenSlide would pass over it, and give a coarser level as the first.
        if file not in headers or not _is_whole(file, headers[file]):
            raise cut_off(file)
    files = sorted(headers, key=lambda file: str(headers[file].get("SOPInstanceUID")))
    levels = [file for file in files if not _OTHER_PICTURES & set(headers[file].get("ImageType") or ())]
    if not levels:
        raise PlutoError(f"{path.name} has only a slide's label, overview or thumbnail. Give all its DICOM files.")
    by_size = {_size(headers[file]): file for file in levels}
    full = headers[by_size[max(by_size)]]
    _require_readable(path, full, [headers[file] for file in levels])
    ycbcr = {size for size, file in by_size.items() if _is_ycbcr_called_rgb(file, headers[file])}
    # OpenSlide takes a level's scale from its size, which some scanners round up to whole tiles.
    sizes, doubtful = dict[Size, Size | None](), set[Size]()
    for size, file in by_size.items():
        downsample, tile = _downsample(headers[file], full), (headers[file].Columns, headers[file].Rows)
        sizes[size] = unpadded_size(_size(full), size, tile, downsample) if downsample else size
        if not downsample or abs(_size(full)[0] / downsample - size[0]) > 2 + 0.02 * size[0]:
            doubtful.add(size)
    source = PixelSource(files, partial(_parts, levels))
    scan = open_vendor(found[0][0], source, ycbcr.__contains__, lambda size: sizes.get(size, size))
    # It would also take a second scan for a level. Some converters give all levels the first one's spacing.
    for finer, level in pairwise(scan.levels):
        if (level.width, level.height) in doubtful and not is_reduction(finer, level):
            what = "has several scans, or a level of unknown scale, in one DICOM series"
            raise unsupported(path, what, "Give each scan's files, or only the largest file, a folder of its own.")
    return scan


def _no_slide(path: Path) -> PlutoError:
    with suppress(Exception):
        header = _header(path, _SERIES_TAG + 1)
        if "SeriesInstanceUID" in header and header.SOPClassUID != _WHOLE_SLIDE:
            what = f"is a DICOM file of the class '{header.SOPClassUID.name}'"
            return unsupported(path, what, "Give a DICOM whole-slide image, or the picture as a PNG.")
    return cut_off(path)


def _require_readable(path: Path, full: Any, levels: list[Any]) -> None:
    require_size(path, *_size(full))
    if (full.SamplesPerPixel, full.BitsAllocated) != (3, 8) or int(full.get("NumberOfOpticalPaths") or 1) > 1:
        raise not_brightfield(path, "fluorescence or 16-bit channels")
    width, height = _size(full)
    # Planes may be declared, or only be there as further frames, or each have a file.
    wholes = {
        each.get("ConcatenationUID") or each.get("SOPInstanceUID") for each in levels if _size(each) == _size(full)
    }
    tile_count = -(-width // full.Columns) * -(-height // full.Rows)
    if (count := max(int(full.get("TotalPixelMatrixFocalPlanes") or 1), _frames(full) // tile_count, len(wholes))) > 1:
        raise focal_stack(path, count)
    is_complete = full.get("DimensionOrganizationType") == "TILED_FULL" and "ConcatenationUID" not in full
    if is_complete and _frames(full) < tile_count:
        raise too_few_tiles(path, width, height)
    for syntax in (each.file_meta.TransferSyntaxUID for each in levels):
        if syntax not in _SYNTAXES:
            way_round = "Convert it to JPEG or JPEG 2000, for example with wsidicomizer, or to an OME-TIFF."
            raise unsupported(path, f"is a DICOM slide in '{syntax.name}'", way_round)


def _size(header: Any) -> Size:
    return int(header.TotalPixelMatrixColumns), int(header.TotalPixelMatrixRows)


def _downsample(header: Any, full: Any) -> float | None:
    with suppress(AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError):
        own, finest = (each.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0] for each in (header, full))
        return float(own.PixelSpacing[1]) / float(finest.PixelSpacing[1])
    return None


def _is_ycbcr_called_rgb(path: Path, header: Any) -> bool:
    """OpenSlide believes the photometric interpretation, which converters copy from the slide that they read."""
    syntax, is_tagged, is_ycbcr = header.file_meta.TransferSyntaxUID, False, None
    with suppress(Exception):  # A damaged frame is named when it is wanted.
        if syntax == _JPEG:
            is_tagged = header.PhotometricInterpretation != "RGB"
            is_ycbcr = jpeg_against_tags(_full_frame(path), None, is_tagged)
        elif syntax in _JPEG_2000 and not has_colour_transform(frame := _full_frame(path)):
            # OpenSlide converts subsampled chroma by itself, as the codec here does.
            is_ycbcr = looks_like_ycbcr(imagecodecs.jpeg2k_decode(frame))
    if is_tagged and is_ycbcr is False:
        raise unsupported(
            path, RGB_CALLED_YCBCR, "Set its PhotometricInterpretation to RGB, for example with dcmodify."
        )
    return bool(is_ycbcr and not is_tagged)


def _full_frame(path: Path) -> bytes:
    """The largest of the first frames. Searching for them spares parsing the place of every frame."""
    from pydicom.encaps import generate_fragments

    with path.open("rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            file.seek(data.find(_START_OF_FRAMES) + len(_START_OF_FRAMES))
        fragments = islice(generate_fragments(file), 1, 17)  # The first item is a table of offsets.
        return max((each for each in fragments if each.startswith((b"\xff\xd8", b"\xff\x4f"))), key=len)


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
    if not (syntax := header.file_meta.TransferSyntaxUID).is_transfer_syntax or syntax.is_deflated:
        return True  # It is refused for that.
    if not syntax.is_encapsulated:
        samples = 2 if header.PhotometricInterpretation == "YBR_FULL_422" else header.SamplesPerPixel
        return size > header.Rows * header.Columns * samples * _frames(header)
    with path.open("rb") as file:
        file.seek(max(0, size - _TAIL_BYTES))
        tail = file.read()
    return tail.endswith(_END_OF_FRAMES) or bool(re.search(_END_OF_FRAMES + _LATER_ELEMENT, tail, re.DOTALL))
