"""From colours to the optical densities of stains, by Ruifrok and Johnston's colour deconvolution."""

from functools import lru_cache
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from napari_pluto.arrays import Floats

Triple = tuple[float, float, float]
"""Red, green and blue."""
ABSORBANCE_OF = -np.log10(np.maximum(np.arange(256), 1) / 255).astype(np.float32)
"""By a pixel's value. As in QuPath, 0 counts as 1."""
_LEAST_DEGREES = 10


def unit(vector: ArrayLike) -> Triple:
    values = np.asarray(vector, float)
    if values.min() < 0 or not (length := np.linalg.norm(values / (values.max() or 1)) * values.max()):
        raise ValueError("a stain's three numbers must not be negative, nor all 0")
    # Left alone if it is one already, so that saving and loading change nothing.
    red, green, blue = (values if abs(length - 1) < 1e-4 else (values / length).round(5)).tolist()
    return red, green, blue


HAEMATOXYLIN, DAB, EOSIN = unit((0.65, 0.70, 0.29)), unit((0.27, 0.57, 0.78)), unit((0.216, 0.801, 0.558))
_Vector = Annotated[Triple, AfterValidator(unit)]
_Level = Annotated[float, Field(ge=1, le=255)]


@lru_cache(maxsize=16)
def _inverse(*vectors: Triple) -> Floats:
    return np.linalg.pinv(np.array(vectors))


class Stains(BaseModel):
    """The defaults are QuPath's for H-DAB."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")

    haematoxylin: _Vector = HAEMATOXYLIN
    dab: _Vector | None = DAB
    """None on H&E, where haematoxylin is told from eosin and nothing is positive."""
    white: tuple[_Level, _Level, _Level] = (255, 255, 255)
    """The colour of the background, from 1 to 255."""

    @model_validator(mode="after")
    def _differ(self) -> Self:
        if np.dot(self.haematoxylin, self.dab or EOSIN) > np.cos(np.radians(_LEAST_DEGREES)):
            raise ValueError("the two stains are too alike to tell apart")
        return self

    def density(self, absorbance: Floats, stain: str) -> Floats:
        """Of "haematoxylin" or "dab", in base 10, from (..., 3) absorbances against pure white."""
        if stain == "dab" and not self.dab:
            return np.full(absorbance.shape[:-1], np.nan, np.float32)
        unmix = _inverse(self.haematoxylin, self.dab or EOSIN)[:, int(stain == "dab")]
        return absorbance @ unmix.astype(np.float32) - np.float32(-np.log10(np.divide(self.white, 255)) @ unmix)

    def densities(self, absorbance: Floats) -> tuple[Floats, Floats]:
        return self.density(absorbance, "haematoxylin"), self.density(absorbance, "dab")
