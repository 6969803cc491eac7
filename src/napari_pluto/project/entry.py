"""What a project's slide list holds about one slide, and the settings that a slide may override."""

import os
import uuid
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote, unquote

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, PlainSerializer, ValidationInfo

from napari_pluto.locations import stem_of

_OWN_FIELDS = ("mpp", "label", "patient", "columns", "settings", "last_options")
_HASH = "^([0-9a-f]{16,64})?$"


def _unquoted(text: object, info: ValidationInfo) -> object:
    is_stored = isinstance(text, str) and info.context is not None
    return unquote(str(text), errors="surrogateescape") if is_stored else text


FileName = Annotated[
    str,
    BeforeValidator(_unquoted),
    PlainSerializer(lambda text: quote(text, safe="/: ", errors="surrogateescape"), when_used="json"),
]
"""Percent-encoded on disk, because a file's name need not be valid Unicode."""

Options = dict[str, JsonValue]
"""The options that an analysis was given."""


class Settings(BaseModel):
    """What the user has chosen, for a project or for one slide. It applies wherever a run is given no option."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    heads: dict[str, str] = {}
    """By kind: a shipped head's name, or the path of the project's copy of a head."""
    quality: str | None = None
    mpp: float | None = Field(None, gt=0)
    scoring: Options = {}
    """Fields of `ScoreSettings`. A slide's own are in its folder. Only those that it sets back to their defaults are
    here, since that file cannot tell them from fields that were never set."""

    def overridden_by(self, other: "Settings") -> "Settings":
        return Settings(
            heads=self.heads | other.heads,
            quality=other.quality or self.quality,
            mpp=other.mpp or self.mpp,
            scoring=self.scoring | other.scoring,
        )


class SlideEntry(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16], pattern="^[0-9a-f]{16}$")
    """It stays when the slide is renamed."""
    stem: FileName
    """What the slide's exports are named after. No other slide of the project has it."""
    path: FileName
    relative_path: FileName = ""
    """From the project's folder. It is tried first, so that a project can move together with its slides."""
    first_path: FileName = ""
    """Its name in tables, if another slide has its file's name. It is the same in every copy of the project."""
    width: int = Field(ge=0)
    height: int = Field(ge=0)
    mpp: float | None = Field(None, gt=0)
    """The one that was last used."""
    identity: str = Field("", pattern=_HASH)
    """A hash of all the pixels. It is empty until the slide is first worked on."""
    stamp: str = ""
    """Of the slide's files when they were hashed. While it holds, they are not hashed again."""
    released_fingerprint: str = Field("", pattern=_HASH)
    """What version 1 filed the slide's work under, if it has any from then."""
    label: str = ""
    patient: str = ""
    columns: dict[str, str] = {}
    """The other columns of the user's list."""
    settings: Settings = Settings()
    last_options: dict[str, Options] = {}
    """By the key of each analysis that was run, the latest last."""

    @property
    def is_worked_on(self) -> bool:
        """Only then does the slide have a store, whose folder is named after one of these hashes."""
        return bool(self.identity or self.released_fingerprint)

    def located(self, project_folder: Path) -> Path:
        relative, absolute = Path(os.path.normpath(project_folder / self.relative_path)), Path(self.path)
        if not self.relative_path or (size := _size(relative)) is None:
            return absolute
        # A project that has moved may lie beside another slide of this name.
        return relative if relative == absolute or _size(absolute) in (None, size) else absolute

    def own_fields(self) -> dict[str, object]:
        """What belongs to its pixels, whatever their file is called."""
        return {name: getattr(self, name) for name in _OWN_FIELDS}

    def table_name(self, project_folder: Path) -> str:
        """What tables call it: its file's name, or its whole path if another slide has that name."""
        path = self.located(project_folder)
        return path.name if self.stem == stem_of(path) else self.first_path or str(path)


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except (OSError, ValueError):
        return None


def paths_of(path: Path, project_folder: Path) -> dict[str, str]:
    """An entry's two fields for a slide's absolute path."""
    try:
        relative = Path(os.path.relpath(path, project_folder)).as_posix()
    except ValueError:  # It is on another of Windows's drives.
        relative = ""
    return {"path": str(path), "relative_path": relative}
