"""The bytes of a plain, gzipped or zipped file, within limits."""

import gzip
import io
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from napari_pluto.errors import PlutoError
from napari_pluto.progress import Progress
from napari_pluto.storage.annotations.model import ConversionNotes
from napari_pluto.storage.annotations.other_formats import refuse_by_name

TEXT_SUFFIXES = (".geojson", ".json", ".xml", ".annotations", ".ndpa")
MAX_BYTES = 16_000_000_000
"""The most that a file may unpack to. A million QuPath cells with a hundred measurements each take 6 GB."""
MAX_PACKING_RATIO = 200
"""Annotations pack 5 to 50 times. Files that unpack to under `_ANY_RATIO_BYTES` are not held to this."""
_ANY_RATIO_BYTES = 50_000_000
MAX_DEPTH = 64
CHUNK_BYTES = 2**18


def unpacked(path: Path, report: ConversionNotes, progress: Progress) -> Iterator[io.BufferedReader]:
    """A stream for each document in the file. Each is good until the next is asked for."""
    size, total = path.stat().st_size, 0
    if size > MAX_BYTES:
        raise PlutoError(f"{path.name} is larger than {MAX_BYTES // 10**9} GB. Split it into parts.")
    limit = min(MAX_BYTES, max(_ANY_RATIO_BYTES, MAX_PACKING_RATIO * size))
    with path.open("rb") as file:

        def on_read(count: int) -> None:
            nonlocal total
            total += count
            if total > limit:
                raise PlutoError(
                    f"{path.name} unpacks to over {limit // 10**6:,} MB. Unpack it, or split it into parts."
                )
            progress.stage(f"Reading {path.name}", file.tell(), size)

        for document in _documents(path, file, report):
            yield io.BufferedReader(_Counted(document, on_read), CHUNK_BYTES)


def _documents(path: Path, file: io.BufferedReader, report: ConversionNotes) -> Iterator[IO[bytes] | gzip.GzipFile]:
    mark = file.peek(2)[:2]
    if mark == b"\x1f\x8b":
        yield gzip.GzipFile(fileobj=file)
    elif mark == b"PK":
        with zipfile.ZipFile(file) as archive:
            # macOS adds a hidden twin of each file.
            files = [each for each in archive.infolist() if not PurePosixPath(each.filename).name.startswith(".")]
            members = [each for each in files if each.filename.lower().endswith(TEXT_SUFFIXES)]
            if not members:
                for each in files:
                    refuse_by_name(path, each.filename)
                raise ValueError(f"the archive holds no {', '.join(TEXT_SUFFIXES)} file")
            if len(members) > 1:
                report.count("Joined the annotation files of the archive", len(members))
            report.count("Skipped other files in the archive", sum(not each.is_dir() for each in files) - len(members))
            for member in members:
                with archive.open(member) as document:
                    yield document
    else:
        yield file


class _Counted(io.RawIOBase):
    def __init__(self, source: IO[bytes] | gzip.GzipFile, on_read: Callable[[int], None]) -> None:
        self._source, self._on_read = source, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(len(buffer))
        self._on_read(len(data))
        buffer[: len(data)] = data
        return len(data)
