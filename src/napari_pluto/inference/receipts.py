"""A record of what a slide's exports were made from, by which a later run knows that they are still right."""

import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from napari_pluto.inference.cohort import Figures
from napari_pluto.models.cards import former_heads
from napari_pluto.versioned import write_versioned


class Receipt(BaseModel):
    format_version: Literal[1] = 1
    settings: dict[str, str]
    file_bytes: dict[str, int]
    figures: dict[str, int | float]


def read_receipt(root: Path, name: str, files: Sequence[Path]) -> Receipt | None:
    """None unless it names all of `files`, and they are still as long as it says."""
    try:
        receipt = Receipt.model_validate_json(_path(root, name).read_bytes())
        is_whole = all(receipt.file_bytes.get(file.suffix) == file.stat().st_size for file in files)
    except (OSError, ValidationError):
        return None
    return receipt if is_whole else None


def receipts_under(root: Path) -> Iterator[tuple[str, Receipt]]:
    """Each with its name, in order of that."""
    for path in sorted((root / "receipts").glob("*.json")):
        if receipt := read_receipt(root, path.stem, ()):
            yield path.stem, receipt


def _warn_of_new_version(before: Receipt | None, settings: Mapping[str, str]) -> None:
    made_by, now = " ".join(before.settings.values() if before else ()), " ".join(settings.values())
    for digest, head in former_heads().items():
        if digest in made_by and digest not in now:
            warnings.warn(
                f"Results of an earlier version of the head are replaced. --head {head.stem} gives them back.",
                stacklevel=1,
            )


def deliver(
    root: Path,
    name: str,
    files: Sequence[Path],
    write: Callable[[Path], None],
    settings: Mapping[str, str],
    figures: Figures,
) -> None:
    """Have `write` make each of `files`, which differ in suffix, and then vouch for them."""
    path = _path(root, name)
    # Drafts are kept apart, so that what a killed run leaves of one can be told from another run's, and cleared.
    drafts = path.with_suffix(".drafts")
    path.parent.mkdir(parents=True, exist_ok=True)
    # Two runs with different settings would otherwise leave one's files under the other's receipt.
    with FileLock(path.with_suffix(".lock")):
        _warn_of_new_version(read_receipt(root, name, ()), settings)
        path.unlink(missing_ok=True)
        shutil.rmtree(drafts, ignore_errors=True)
        for file in files:
            write(drafts / file.name)
            (drafts / file.name).replace(file)
        shutil.rmtree(drafts, ignore_errors=True)
        sizes = {file.suffix: file.stat().st_size for file in files}
        receipt = Receipt(settings=dict(settings), file_bytes=sizes, figures=dict(figures))
        write_versioned(path, receipt)


def withdraw(root: Path, name: str) -> None:
    _path(root, name).unlink(missing_ok=True)


def _path(root: Path, name: str) -> Path:
    return root / "receipts" / f"{name}.json"
