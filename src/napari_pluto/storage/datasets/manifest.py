"""The manifest of an exported data set: its classes, and each image's resolution and origin."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from napari_pluto.errors import PlutoError, damaged
from napari_pluto.geometry import MPP_RANGE
from napari_pluto.versioned import refuse_newer

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 200_000_000
DatasetKind = Literal["nuclei", "glands", "regions", "tiles", "mil"]
_FORMAT = "napari-pluto data set"


class _Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="ignore")


class SlideOrigin(_Record):
    name: str
    uri: str
    mpp: float | None = None
    label: str = ""
    group: str = ""
    """The patient, if the user gave one."""


class ImageOrigin(_Record):
    slide: str
    """Its key in `slides`."""
    region: str
    """The same for all pieces of one region of a slide."""
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, in the slide's level-0 pixels."""
    mpp: float = Field(ge=MPP_RANGE[0], le=MPP_RANGE[1])
    objects: int = 0
    """How many objects have their centres in its reviewed pixels."""
    files: tuple[str, ...]
    """Relative to the data set, with the picture first."""


class DatasetManifest(_Record):
    format: str = _FORMAT
    format_version: Literal[1] = 1
    kind: DatasetKind
    classes: list[str] = []
    """The names of the values 1, 2, ... in `classes/` or `masks/`. It only ever grows, so some may be out of use."""
    colours: dict[str, tuple[int, int, int]] = {}
    tile_size: int | None = None
    slides: dict[str, SlideOrigin] = {}
    """By the first 16 digits of their identities."""
    images: dict[str, ImageOrigin] = {}
    """By the stems of their files."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mpp(self) -> float | None:
        """The resolution of all the images, or None if they differ."""
        found = {image.mpp for image in self.images.values()}
        return found.pop() if len(found) == 1 else None

    def group_of(self, image: ImageOrigin) -> str:
        """What must be held out together: its patient, or else its slide."""
        slide = self.slides.get(image.slide)
        return slide.group.casefold() if slide and slide.group else image.slide


def read_manifest(folder: Path) -> DatasetManifest | None:
    """None for a folder that was not exported by napari-pluto."""
    if not (path := folder / MANIFEST).is_file():
        return None
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise PlutoError(f"{path} is larger than {MAX_MANIFEST_BYTES // 10**6} MB. Export fewer slides to one folder.")
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
            return None
        refuse_newer(folder, fields.get("format_version"), FORMAT_VERSION)
        return DatasetManifest.model_validate(fields)
    except (ValueError, TypeError, RecursionError) as error:
        raise damaged(path, error, "Export the data set to a new folder.") from error
