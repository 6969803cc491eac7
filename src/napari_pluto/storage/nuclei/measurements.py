"""The one table of what is measured of a nucleus. Exports, plots, the cell table and positivity all go by its names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_pluto.arrays import Floats
from napari_pluto.storage.nuclei.stains import Stains

ABSORBANCE = "absorbance"
"""The stored (N, 3) means of -log10(value / 255). Densities are linear in them, so new stains need no pixels."""
CYTOPLASM, MEMBRANE = "cytoplasm", "membrane"
"""The same means, of a whole cell's parts."""
NUCLEAR_DAB, CYTOPLASM_DAB, MEMBRANE_DAB = "dab_od", "cytoplasm_dab_od", "membrane_dab_od"
CELL_AREA, COMPLETENESS = "cell_area_um2", "membrane_completeness"


def channels_of(absorbance: str) -> tuple[str, ...]:
    """The names of its three columns on disk."""
    return tuple(f"{absorbance}_{channel}" for channel in ("red", "green", "blue"))


@dataclass(frozen=True)
class Measure:
    name: str
    """Of its column in exports."""
    title: str
    unit: str = ""
    decimals: int = 1
    """How many are shown."""
    stain: Literal["haematoxylin", "dab"] | None = None
    """The stain that a slide must have for this to be measured."""
    compute: Callable[[Mapping[str, Floats], Stains], Floats] | None = None
    """From the stored columns. If None, it is stored under its own name."""
    is_of_cell: bool = False

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


def _density(name: str, title: str, stain: Literal["haematoxylin", "dab"], absorbance: str = ABSORBANCE) -> Measure:
    return Measure(
        name,
        title,
        "OD",
        3,
        stain,
        lambda stored, stains: stains.density(stored[absorbance], stain),
        absorbance != ABSORBANCE,
    )


def _membrane_dab(stored: Mapping[str, Floats], stains: Stains) -> Floats:
    """0 for a cell that is measured, and shows no membrane."""
    dab = stains.density(stored[MEMBRANE], "dab")
    return np.where(np.isnan(dab), stored[COMPLETENESS] * np.float32(0 if stains.dab else np.nan), dab)


MEASURES = {
    measure.name: measure
    for measure in (
        Measure("area_um2", "Area", "µm²"),
        Measure("perimeter_um", "Perimeter", "µm"),
        Measure("length_um", "Length", "µm"),
        Measure("width_um", "Width", "µm"),
        Measure("circularity", "Circularity", decimals=2),
        Measure("solidity", "Solidity", decimals=2),
        _density("haematoxylin_od", "Haematoxylin", "haematoxylin"),
        _density(NUCLEAR_DAB, "DAB", "dab"),
        Measure(CELL_AREA, "Cell area", "µm²", is_of_cell=True),
        _density(CYTOPLASM_DAB, "Cytoplasm DAB", "dab", CYTOPLASM),
        Measure(MEMBRANE_DAB, "Membrane DAB", "OD", 3, "dab", _membrane_dab, is_of_cell=True),
        Measure(COMPLETENESS, "Membrane completeness", decimals=2, stain="dab", is_of_cell=True),
    )
}


def measures_for(stains: Stains, has_cells: bool) -> list[Measure]:
    """Those that a slide with these stains has."""
    possible = (each for each in MEASURES.values() if has_cells or not each.is_of_cell)
    return [each for each in possible if each.stain is None or getattr(stains, each.stain)]
