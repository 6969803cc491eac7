"""The one table of what is measured of a nucleus. Exports, plots, the cell table and positivity all go by its names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from napari_pluto.arrays import Floats
from napari_pluto.storage.nuclei.stains import Stains

ABSORBANCE = "absorbance"
"""The stored (N, 3) means of -log10(value / 255). Densities are linear in them, so new stains need no pixels."""
NUCLEAR_DAB = "dab_od"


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

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


def _density(name: str, title: str, stain: Literal["haematoxylin", "dab"], absorbance: str = ABSORBANCE) -> Measure:
    return Measure(name, title, "OD", 3, stain, lambda stored, stains: stains.density(stored[absorbance], stain))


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
    )
}


def measures_for(stains: Stains) -> list[Measure]:
    """Those that a slide with these stains has."""
    return [each for each in MEASURES.values() if each.stain is None or getattr(stains, each.stain)]
