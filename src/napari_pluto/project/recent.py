"""The projects in which this user has worked on a slide, and those opened in the viewer. No figure depends on them."""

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


class _Opened(_Recent):
    is_first_open: bool = False
    """Whether the latest was still open when the viewer was last used."""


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


def opened_projects() -> list[Path]:
    """The folders that the viewer has had open, the latest first."""
    return [locations.path_of_uri(uri) for uri in _read_opened().uris]


def last_project() -> Path | None:
    """The one that was open when the viewer was last used."""
    return next(iter(opened_projects()), None) if _read_opened().is_first_open else None


def mark_opened(project_folder: Path | None) -> None:
    """None says that the project was closed."""
    uris = [folder.as_uri() for folder in dict.fromkeys([project_folder, *opened_projects()]) if folder]
    with suppress(OSError):
        write_versioned(_path("opened"), _Opened(uris=uris[:_MOST], is_first_open=project_folder is not None))


def _read_opened() -> _Opened:
    with suppress(PlutoError):
        return read_versioned(_path("opened"), _Opened, 1, "")
    return _Opened(uris=[])


def _path(identity: str) -> Path:
    return locations.home() / "recent" / f"{identity[:16]}.json"
