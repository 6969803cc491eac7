"""Naming the exported files, so that two slides with one stem never overwrite each other, in any run."""

import hashlib
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from napari_pluto.locations import stem_of
from napari_pluto.versioned import write_versioned


class _Claim(BaseModel):
    format_version: Literal[1] = 1
    path: str
    fingerprint: str


def claim_stem(root: Path, slide_path: Path, fingerprint: str) -> str:
    """The slide's own stem, unless another slide has it already: then that stem with a short suffix."""
    # A name that is not valid Unicode cannot go into JSON as it is.
    path = str(slide_path.resolve()).encode(errors="backslashreplace")
    stem, mine = stem_of(slide_path), _Claim(path=path.decode(), fingerprint=fingerprint)
    folder = root / "names"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        # Folded, because Windows and macOS take names that differ in case for one file.
        while (file := folder / f"{stem.casefold()}.json").exists():
            held = _read(file)
            if held == mine:
                return stem
            if held and _is_same_slide(held, mine):
                break
            stem += f"-{hashlib.sha256(path).hexdigest()[:6]}"
        write_versioned(file, mine, indent=None)
    return stem


def _read(file: Path) -> _Claim | None:
    try:
        return _Claim.model_validate_json(file.read_bytes())
    except ValidationError:
        return None


def _is_same_slide(held: _Claim, mine: _Claim) -> bool:
    has_moved = held.fingerprint == mine.fingerprint and not Path(held.path).exists()
    return held.path == mine.path or has_moved
