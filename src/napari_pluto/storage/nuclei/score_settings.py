"""How a slide is scored, and where that is kept."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, field_validator

from napari_pluto.errors import PlutoError, one_line
from napari_pluto.storage.nuclei.staining import Staining
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.positivity import Thresholds
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1
LONGEST_MARKER, MOST_EXPANSION_UM = 60, 15
EPITHELIUM, REGIONS, CELLS = "epithelium", "regions:", "cells:"
REACH_UM = 500
"""How far bands and `within_um` reach, and so how far around a region the tissue is mapped."""
FILTERED = ("area_um2", "perimeter_um", "length_um", "width_um", "circularity", "solidity")


class ScoreSettings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    format_version: Literal[1] = 1
    has_dab: bool | None = None
    """False for H&E. If None, it is detected from the slide's colours."""
    stains: Stains | None = None
    """If None, they are estimated from the slide."""
    thresholds: Thresholds | None = None
    """If None, they are 0.2, 0.4 and 0.6, but the first goes by the strength of a nuclear stain."""
    staining: Literal["auto"] | Staining = "auto"
    """Where in a cell the DAB is graded. With "auto" that is told from the slide's cells."""
    marker: str = Field("", max_length=LONGEST_MARKER)
    """The antibody."""
    cell_expansion_um: float | None = Field(None, ge=1, le=MOST_EXPANSION_UM)
    """How far nuclei are grown into cells. If None it is 5 on IHC, and only cells that are scored are exported."""
    hotspot_diameter_um: float = Field(500, ge=20, le=10_000)
    hotspot_min_cells: int = Field(100, ge=1)
    distance_to: str = Field(EPITHELIUM, min_length=1, max_length=200)
    """What `within_um` and the bands go by: a class of the tissue map, `regions:CLASS` or `cells:TYPE`."""
    within_um: int | None = Field(None, ge=0, le=REACH_UM)
    """If given, only what is inside that or this near to it is scored."""
    band_um: int | None = Field(None, ge=5, le=REACH_UM)
    """The width of the bands in bands.csv, if it is wanted."""
    filters: dict[str, tuple[float | None, float | None]] = {}
    """The least and the most of a size or shape, by its column's name, for a nucleus to be scored."""

    @field_validator("marker")
    @classmethod
    def _on_one_line(cls, marker: str) -> str:
        return " ".join(marker.split())

    @field_validator("thresholds")
    @classmethod
    def _rise(cls, thresholds: Thresholds | None) -> Thresholds | None:
        if thresholds and not 0 <= thresholds[0] <= thresholds[1] <= thresholds[2] <= 5:
            raise ValueError("give three optical densities from 0 to 5 in rising order, such as 0.2,0.4,0.6")
        return thresholds

    @field_validator("filters")
    @classmethod
    def _are_ranges(cls, filters: dict[str, tuple[float | None, float | None]]) -> object:
        for name, (least, most) in filters.items():
            if name not in FILTERED:
                raise ValueError(f"there is no filter on '{name}'. Give one of: {', '.join(FILTERED)}")
            if (least or 0) < 0 or (most is not None and most < (least or 0)):
                raise ValueError(f"give the least {name} first, and no number under 0")
            if name in ("circularity", "solidity") and (least or 0) > 1:
                raise ValueError(f"{name} is from 0 to 1")
        return {name: filters[name] for name in FILTERED if filters.get(name, (None, None)) != (None, None)}


def as_options(settings: ScoreSettings | None, **fields: str | None) -> dict[str, JsonValue] | None:
    """All of `settings`, and over them the fields that are given. None if nothing is."""
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        ScoreSettings.model_validate(given)
    except ValidationError as error:
        raise PlutoError(one_line(error)) from error
    return ((settings.model_dump(mode="json") if settings else {}) | given) or None


def settings_path(folder: Path) -> Path:
    return folder / "scoring" / "settings.json"


def read_settings(folder: Path) -> ScoreSettings:
    """Those in a slide's folder, or else the defaults."""
    if not (path := settings_path(folder)).exists():
        return ScoreSettings()
    return read_versioned(path, ScoreSettings, FORMAT_VERSION, "Delete it to use the defaults.")


def write_settings(folder: Path, settings: ScoreSettings) -> None:
    write_versioned(settings_path(folder), settings)
