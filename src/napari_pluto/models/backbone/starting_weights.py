"""Finding the starting weights, which are downloaded once."""

import io
import os
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tqdm import tqdm

from napari_pluto.errors import ModelError
from napari_pluto.progress import DOWNLOADING, SILENT, Progress

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FINGERPRINT = "542d4cbf6eaac4597cf4679050a1a5cf56b203e788e1ac1680bf2526639a4585"
FILE_NAME = "model.safetensors"
URL = f"https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{FILE_NAME}"
TISSUE = "dinov2-small-tissue"
"""The shipped backbone, which is stored as a difference from the starting weights."""
TISSUE_FINGERPRINT = "9f8189334a28b1373b23c34fff9ebd2201424293e09b2215f51e3077d207012d"
BUILT_IN = (TISSUE, REPOSITORY)
"""These have one architecture, and need the same download."""
INT8_BACKBONES = BUILT_IN
"""Other backbones can be inexact in int8 (Google's ViT-B falls to a cosine of 0.98), and no quick trial tells which."""


def needs_download() -> bool:
    return not os.environ.get("PLUTO_BACKBONE") and _cached() is None


def _cached() -> Path | None:
    cached = try_to_load_from_cache(REPOSITORY, FILE_NAME, revision=REVISION)
    return Path(cached) if isinstance(cached, str) else None


def find_backbone_file(progress: Progress = SILENT) -> Path:
    """`PLUTO_BACKBONE`, or else the cached copy, or else a download."""
    if supplied := os.environ.get("PLUTO_BACKBONE"):
        if not Path(supplied).is_file():
            raise ModelError(f"PLUTO_BACKBONE names {supplied}, which is no file. Point it at a copy of {URL}")
        return Path(supplied)
    if cached := _cached():
        return cached
    try:
        return Path(hf_hub_download(REPOSITORY, FILE_NAME, revision=REVISION, tqdm_class=download_bar(progress)))
    except Exception as error:  # The hub's errors share no base class with its HTTP library's.
        raise ModelError(
            f"The backbone could not be downloaded ({type(error).__name__}). Fetch {URL} on another "
            "machine, and set the environment variable PLUTO_BACKBONE to that file's path."
        ) from error


def download_bar(progress: Progress, title: str = DOWNLOADING) -> Any:
    """A tqdm class for the hub's downloads. With nobody to report to it is None, and the hub draws its own bar."""
    if progress is SILENT:
        return None

    class Bar(tqdm):  # type: ignore[type-arg,unused-ignore]
        def __init__(self, total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO())

        def display(self, *_: Any, **__: Any) -> None:
            progress.stage(title, int(self.n), int(self.total or 0))

        refresh = display  # tqdm's own would keep its lock if a cancel is raised.

    return Bar
