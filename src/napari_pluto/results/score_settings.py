"""How a slide is scored, and where that is kept."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from napari_pluto import locations
from napari_pluto.results.positivity import Thresholds
from napari_pluto.results.stains import Stains
from napari_pluto.versioned import read_versioned, write_versioned

FORMAT_VERSION = 1


class ScoreSettings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    format_version: Literal[1] = 1
    has_dab: bool | None = None
    """False for H&E. If None, it is told from the slide."""
    stains: Stains | None = None
    """If None, they are estimated from the slide."""
    thresholds: Thresholds = (0.2, 0.4, 0.6)
    hotspot_diameter_um: float = Field(500, ge=20, le=10_000)
    hotspot_min_cells: int = Field(100, ge=1)

    @field_validator("thresholds")
    @classmethod
    def _rise(cls, thresholds: Thresholds) -> Thresholds:
        if not 0 <= thresholds[0] <= thresholds[1] <= thresholds[2] <= 5:
            raise ValueError("give three optical densities from 0 to 5 in rising order, such as 0.2,0.4,0.6")
        return thresholds


def settings_path(root: Path, fingerprint: str) -> Path:
    return locations.slide_folder(root, fingerprint) / "scoring" / "settings.json"


def read_settings(root: Path, fingerprint: str) -> ScoreSettings:
    """Those under `root`, or else the viewer's, or else the defaults."""
    paths = (settings_path(folder, fingerprint) for folder in (root, locations.results_dir()))
    path = next((path for path in paths if path.exists()), None)
    cure = "Delete it to use the defaults."
    return read_versioned(path, ScoreSettings, FORMAT_VERSION, cure) if path else ScoreSettings()


def write_settings(root: Path, fingerprint: str, settings: ScoreSettings) -> None:
    write_versioned(settings_path(root, fingerprint), settings)
