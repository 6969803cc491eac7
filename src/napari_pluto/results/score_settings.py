"""How a slide is scored, and where that is kept."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from napari_pluto import locations
from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, one_line
from napari_pluto.results.positivity import Thresholds
from napari_pluto.results.stains import Stains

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
    return root / fingerprint[:16] / "scoring" / "settings.json"


def read_settings(root: Path, fingerprint: str) -> ScoreSettings:
    """Those under `root`, or else the viewer's, or else the defaults."""
    paths = (settings_path(folder, fingerprint) for folder in (root, locations.results_dir()))
    if not (path := next((path for path in paths if path.exists()), None)):
        return ScoreSettings()
    try:
        fields = dict(json.loads(path.read_bytes()))
        if fields.get("format_version", 0) > FORMAT_VERSION:
            raise PlutoError(f"{path} is from a newer napari-pluto. Upgrade to use it.")
        return ScoreSettings.model_validate(fields)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise PlutoError(f"{path} is damaged ({one_line(error)}). Delete it to use the defaults.") from error


def write_settings(root: Path, fingerprint: str, settings: ScoreSettings) -> None:
    with replacing(settings_path(root, fingerprint)) as scratch:
        scratch.write_text(settings.model_dump_json(indent=2), encoding="utf-8")
