"""Reading the records of version 1. Its formats are final, so they are described here and nowhere else.

A damaged record is passed over, as version 1 did, or is named later when its result is opened.
"""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import AliasPath, BaseModel, Field

from napari_pluto.errors import PlutoError
from napari_pluto.locations import stem_of
from napari_pluto.storage.corrections.database import FILE_NAME, SlideRecord, transaction

_FINGERPRINT = "^[0-9a-f]{64}$"
_WORK = (FILE_NAME, "tissue/corrected.png", "scoring/settings.json", "teaching", "embeddings")
_Record = TypeVar("_Record", bound=BaseModel)


class _Claim(BaseModel):
    path: str
    fingerprint: str = Field(pattern=_FINGERPRINT)


class Manifest(BaseModel):
    """What outlines and embeddings both record of their slide."""

    slide_name: str
    slide_fingerprint: str = Field(pattern=_FINGERPRINT)
    width: int = Field(ge=0)
    height: int = Field(ge=0)
    mpp: float | None = Field(gt=0)
    created: datetime


class Outlines(Manifest):
    head_name: str
    head_sha256: str
    quality: str | None = None
    kind: str = "nuclei"


class _Embeddings(Manifest):
    slide_name: str = Field(validation_alias=AliasPath("origin", "slide_name"))
    slide_fingerprint: str = Field(validation_alias=AliasPath("origin", "slide_fingerprint"), pattern=_FINGERPRINT)
    width: int = Field(validation_alias=AliasPath("origin", "slide_size", 0), ge=0)
    height: int = Field(validation_alias=AliasPath("origin", "slide_size", 1), ge=0)
    mpp: float | None = Field(validation_alias=AliasPath("origin", "mpp"), gt=0)


class TypesHead(BaseModel):
    head: str
    head_sha256: str = ""


class OldReceipt(BaseModel):
    format_version: Literal[1] = 1
    settings: dict[str, str]
    file_bytes: dict[str, int]
    """By the last suffix of each file, with its dot."""
    figures: dict[str, int | float]
    name: str = ""
    """What follows the slide's stem: a head's name, "scoring" or "h5"."""
    written_ns: int = 0


@dataclass(frozen=True)
class Work:
    """What one slide's folder holds."""

    folder: Path
    outlines: dict[Path, Outlines]
    """By their folders, with the one that was last used first."""
    embeddings: list[Manifest]
    corrected: SlideRecord | None
    revision: int
    """Of the corrections. It is the time of the last edit, in microseconds."""

    @property
    def records(self) -> list[Manifest | SlideRecord]:
        """In the order in which the viewer took a slide's mpp from them."""
        return [*self.outlines.values(), *filter(None, [self.corrected]), *self.embeddings]

    @property
    def slide_name(self) -> str:
        """Of the file that it was made for, if that is known."""
        first = min((*self.outlines.values(), *self.embeddings), key=lambda each: each.created, default=None)
        return self.corrected.path.name if self.corrected else Path(first.slide_name).name if first else ""

    def types_head(self, outlines: Path) -> TypesHead | None:
        return _read(outlines / "facts-v1" / "types.json", TypesHead)


@dataclass(frozen=True)
class OldSlide:
    path: Path | None
    fingerprint: str
    """Only its first 16 characters, if no record has the rest."""
    work: Work
    stem: str = ""
    """Empty if no command named its exports."""
    receipts: list[OldReceipt] = field(default_factory=list)
    """The oldest comes first."""


def slide_folders(root: Path) -> list[Path]:
    return sorted(root.glob("[0-9a-f]" * 16))


def read_work(folder: Path) -> Work:
    tiles = sorted(folder.glob("*/tiles"), key=lambda path: path.stat().st_mtime, reverse=True)
    outlines = {each.parent: found for each in tiles if (found := _read(each.parent / "manifest.json", Outlines))}
    files = (*folder.glob("embeddings/*/manifest.json"), *folder.glob("embeddings/*/*/manifest.json"))
    embeddings: list[Manifest] = [each for file in files if (each := _read(file, _Embeddings))]
    embeddings.sort(key=lambda each: each.created, reverse=True)
    with suppress(PlutoError, ValueError), transaction(folder / FILE_NAME) as file:
        return Work(folder, outlines, embeddings, file.slide(), file.revision)
    return Work(folder, outlines, embeddings, None, 0)


def read_slides(data: Path) -> list[OldSlide]:
    """Those that a command named, and then those that only have a folder."""
    claims = {
        _stem(file.stem, path := _unescaped(claim.path)): (path, claim.fingerprint)
        for file in sorted(data.glob("names/*.json"))
        if (claim := _read(file, _Claim))
    }
    receipts = _receipts_by_stem(data, set(claims))
    slides = [
        OldSlide(path, fingerprint, read_work(data / fingerprint[:16]), stem, receipts[stem])
        for stem, (path, fingerprint) in claims.items()
    ]
    named = {slide.work.folder for slide in slides}
    for work in (read_work(folder) for folder in slide_folders(data) if folder not in named):
        if work.outlines or any((work.folder / name).exists() for name in _WORK):
            whole = (
                each.fingerprint if isinstance(each, SlideRecord) else each.slide_fingerprint for each in work.records
            )
            fingerprint = next((each for each in whole if each.startswith(work.folder.name)), work.folder.name)
            slides.append(OldSlide(work.corrected.path if work.corrected else None, fingerprint, work))
    return slides


def embedding_settings(path: Path) -> dict[str, str | int | float | None]:
    """Those that an exported HDF5 file was made with."""
    import h5py  # It is slow to import.

    with h5py.File(path, "r") as file:
        return dict(json.loads(file.attrs["napari_pluto"])["origin"]["settings"])


def _receipts_by_stem(data: Path, stems: set[str]) -> dict[str, list[OldReceipt]]:
    """Stems and heads' names may both hold dots, so a receipt goes to the longest stem that fits."""
    receipts, folded = defaultdict(list), {stem.casefold(): stem for stem in stems}
    for file in sorted(data.glob("receipts/*.json"), key=lambda path: (path.stat().st_mtime_ns, path)):
        dots = [
            found.start() for found in re.finditer(r"\.", file.stem) if file.stem[: found.start()].casefold() in folded
        ]
        if dots and (receipt := _read(file, OldReceipt)):
            receipt.name, receipt.written_ns = file.stem[dots[-1] + 1 :], file.stat().st_mtime_ns
            receipts[folded[file.stem[: dots[-1]].casefold()]].append(receipt)
    return receipts


def _stem(folded: str, path: Path) -> str:
    """A claim's file is named after the stem in lower case, and the stem may have a suffix that the path lacks."""
    own = next((name for name in (path.name, stem_of(path)) if folded.startswith(name.casefold())), "")
    return own + folded[len(own.casefold()) :]


def _unescaped(path: str) -> Path:
    """Bytes of a name that were not valid Unicode were written as Python's escapes."""
    return Path(re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), path))


def _read(path: Path, record: type[_Record]) -> _Record | None:
    with suppress(FileNotFoundError, ValueError):
        return record.model_validate_json(path.read_bytes())
    return None
