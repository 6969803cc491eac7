"""Where the user's results, heads and downloads live. `PLUTO_HOME` moves them all."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    return Path(os.environ.get("PLUTO_HOME") or platformdirs.user_data_dir("napari-pluto", appauthor=False))


def results_dir() -> Path:
    return home() / "results"


def heads_dir() -> Path:
    return home() / "heads"


def samples_dir() -> Path:
    return home() / "samples"


def cache_dir() -> Path:
    return home() / "cache"
