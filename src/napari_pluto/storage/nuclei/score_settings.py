"""How a slide is scored, and where that is kept."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from napari_pluto.storage.nuclei.measurements import NUCLEAR_DAB
from napari_pluto.storage.nuclei.stains import Stains
from napari_pluto.storage.positivity import Thresholds
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1


class ScoreSettings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    format_version: Literal[1] = 1
    has_dab: bool | None = None
    """False for H&E. If None, it is detected from the slide's colours."""
    stains: Stains | None = None
    """If None, they are estimated from the slide."""
    thresholds: Thresholds | None = None
    """If None, they are 0.2, 0.4 and 0.6, with the first lowered on a faint stain and raised on a very dark one."""
    hotspot_diameter_um: float = Field(500, ge=20, le=10_000)
    hotspot_min_cells: int = Field(100, ge=1)

    @property
    def graded_column(self) -> str:
        """The name of the measurement that the thresholds apply to."""
        return NUCLEAR_DAB

    @field_validator("thresholds")
    @classmethod
    def _rise(cls, thresholds: Thresholds | None) -> Thresholds | None:
        if thresholds and not 0 <= thresholds[0] <= thresholds[1] <= thresholds[2] <= 5:
            raise ValueError("give three optical densities from 0 to 5 in rising order, such as 0.2,0.4,0.6")
        return thresholds


def settings_path(folder: Path) -> Path:
    return folder / "scoring" / "settings.json"


def read_settings(folder: Path) -> ScoreSettings:
    """Those in a slide's folder, or else the defaults."""
    if not (path := settings_path(folder)).exists():
        return ScoreSettings()
    return read_versioned(path, ScoreSettings, FORMAT_VERSION, "Delete it to use the defaults.")


def write_settings(folder: Path, settings: ScoreSettings) -> None:
    write_versioned(settings_path(folder), settings)
