"""Teaching that is blind to DAB. Clicks on brown tumour cells and blue others must not teach that brown is tumour.

The parts of the features that follow the stain are erased before the fit, as in LEACE (Belrose et al. 2023).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_pluto.arrays import Floats, Labels
from napari_pluto.models.cell_types.head import APPEARANCE
from napari_pluto.models.weights_file import Weights
from napari_pluto.storage.nuclei.cell_types import Features

_LOWS, _HIGHS = (0.02, 0.18, 0.35), (0.18, 0.35, 0.7)
"""Stretches of DAB above that of the bluest nuclei. Features follow it unevenly, so each stretch is erased apart."""
_BLUEST_PERCENTILE = 10
_LEAST_IHC = 0.1
"""Of the nuclei. If fewer look like IHC or brown to the head, the tissue is H&E, whose colours do tell types apart."""


def looks_like_ihc(features: Features) -> bool:
    """Only a head that `sees_dab` has these features, which are above 0 where it says yes."""
    return bool((features[:, -len(APPEARANCE) :] > 0).any(axis=1).sum() > _LEAST_IHC * len(features))


def is_mostly_measured(dab: Floats) -> bool:
    return bool(np.isfinite(dab).mean() > 0.5)


@dataclass(frozen=True)
class StainEraser:
    mean: Floats
    reads: Floats
    """(features, K): how much of each measure of the stain the features show."""
    slopes: Floats
    """(K, features): how they change with each."""

    @classmethod
    def of(cls, features: Features, codes: Labels, dab: Floats) -> Self:
        """From some nuclei, the head's types for them, and their DAB, which is NaN where it is not measured.

        The head's own last feature says only whether a nucleus has any DAB, so the measured amounts are erased too.
        """
        is_measured, amounts = np.isfinite(dab), []
        if is_mostly_measured(dab):
            features, codes, dab = features[is_measured], codes[is_measured], dab[is_measured]
            amounts.append((dab - np.percentile(dab, _BLUEST_PERCENTILE))[:, None].clip(_LOWS, _HIGHS))
        # Within each type, since types may truly differ in how many are brown.
        both = np.column_stack([features, features[:, -1] / 127, *amounts])
        for code in np.unique(codes):
            both[codes == code] -= both[codes == code].mean(axis=0)
        values, stain = np.split(both, [features.shape[1]], axis=1)
        slopes, covariance = stain.T @ values, values.T @ values / len(values)
        # A field may have fewer nuclei than there are features, so the covariance is shrunk towards its diagonal.
        reads = np.linalg.solve(covariance + np.diag(covariance.diagonal() + 1), slopes.T)
        return cls(features.mean(axis=0), reads @ np.linalg.pinv(slopes @ reads, 1e-6), slopes)

    def erased(self, features: Floats) -> Floats:
        return features - (features - self.mean) @ self.reads @ self.slopes

    def folded_into(self, layer: Weights, start: Weights) -> Weights:
        """For whole features: `start`, and what `layer` has learnt beyond it from erased ones."""
        followed = (layer["weight"] - start["weight"]) @ self.slopes.T @ self.reads.T
        return {"weight": layer["weight"] - followed, "bias": layer["bias"] + followed @ self.mean}
