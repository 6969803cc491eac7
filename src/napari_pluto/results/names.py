"""Naming the exported files, so that two slides with one stem never overwrite each other, in any run."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from napari_pluto.atomic import replacing


class _Claim(BaseModel):
    format_version: Literal[1] = 1
    path: str
    fingerprint: str


def claim_stem(root: Path, slide_path: Path, fingerprint: str) -> str:
    """The slide's own stem, unless another slide has it already: then that stem with a short suffix."""
    stem, mine = slide_path.stem, _Claim(path=str(slide_path.resolve()), fingerprint=fingerprint)
    # Folded, because Windows and macOS take names that differ in case for one file.
    file = root / "names" / f"{stem.casefold()}.json"
    if file.exists() and not _is_same_slide(file, mine):
        return f"{stem}-{hashlib.sha256(mine.path.encode()).hexdigest()[:6]}"
    with replacing(file) as scratch:
        scratch.write_text(mine.model_dump_json(), encoding="utf-8")
    return stem


def _is_same_slide(file: Path, mine: _Claim) -> bool:
    try:
        held = _Claim.model_validate_json(file.read_bytes())
    except ValidationError:
        return False
    has_moved = held.fingerprint == mine.fingerprint and not Path(held.path).exists()
    return held.path == mine.path or has_moved
