"""The file for a head or a backbone that the user names."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from napari_pluto import locations
from napari_pluto.errors import PlutoError
from napari_pluto.locations import is_reserved_name
from napari_pluto.models.cards import SUFFIX, list_heads

_SAFE_NAME = re.compile(r"\w([\w .+-]{0,58}[\w+])?")


def new_head_path(name: str) -> Path:
    return new_path(name, "head", locations.heads_dir(), list_heads())


def new_path(name: str, noun: str, folder: Path, taken: Iterable[Path]) -> Path:
    """Refuses a name that is no safe file name everywhere, or that is taken."""
    name = unicodedata.normalize("NFC", name.strip()).removesuffix(SUFFIX)
    if not _SAFE_NAME.fullmatch(name) or is_reserved_name(name):
        raise PlutoError(f"Name the {noun} with up to 60 letters, digits, spaces and dashes, such as tumour-stroma.")
    # Folded, because Windows and macOS take names that differ in case for one file.
    if any(unicodedata.normalize("NFC", path.stem).casefold() == name.casefold() for path in taken):
        raise PlutoError(f"There is a {noun} '{name}' already. Choose another name.")
    return folder / f"{name}{SUFFIX}"
