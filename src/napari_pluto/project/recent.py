"""The projects in which this user has worked on a slide. No figure depends on this list."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from napari_pluto import locations
from napari_pluto.errors import PlutoError
from napari_pluto.versioned import read_versioned, write_versioned

_MOST = 8


class _Recent(BaseModel):
    format_version: Literal[1] = 1
    uris: list[str]


def recent_projects(identity: str) -> list[Path]:
    """Their folders, the latest first."""
    with suppress(PlutoError):
        return [locations.path_of_uri(uri) for uri in read_versioned(_path(identity), _Recent, 1, "").uris]
    return []


def mark_recent(identity: str, project_folder: Path) -> None:
    if (folders := recent_projects(identity))[:1] != [project_folder]:
        uris = [folder.as_uri() for folder in dict.fromkeys([project_folder, *folders])]
        with suppress(OSError):  # A cluster's workers may have no home to write to.
            write_versioned(_path(identity), _Recent(uris=uris[:_MOST]))


def _path(identity: str) -> Path:
    return locations.home() / "recent" / f"{identity[:16]}.json"
