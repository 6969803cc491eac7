"""Where the user's results, heads and downloads live. `PLUTO_HOME` moves them all."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs


def home() -> Path:
    return Path(os.environ.get("PLUTO_HOME") or platformdirs.user_data_dir("napari-pluto", appauthor=False))


def heads_dir() -> Path:
    return home() / "heads"


def backbones_dir() -> Path:
    return home() / "backbones"


def datasets_dir() -> Path:
    return home() / "datasets"


def samples_dir() -> Path:
    return home() / "samples"


def cache_dir() -> Path:
    return home() / "cache"


def slide_folder(root: Path, fingerprint: str) -> Path:
    """All that is stored for one slide, under a folder of results."""
    return root / fingerprint[:16]


def stem_of(slide_path: Path) -> str:
    """What a slide's files are named after. The dots in a DICOM folder's name, as in S24.001, start no suffix."""
    return slide_path.name if slide_path.is_dir() and slide_path.suffix.lower() != ".zarr" else slide_path.stem


def is_reserved_name(name: str) -> bool:
    """Whether Windows would take a file of this name for a device, such as CON or nul.txt."""
    return bool(re.fullmatch(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *([.:].*)?", name.upper()))


def path_of_uri(uri: str) -> Path:
    from urllib.request import url2pathname  # It is slow to import.

    parts = urlsplit(uri)
    return Path(url2pathname(f"//{parts.netloc}{parts.path}" if parts.netloc else parts.path))
