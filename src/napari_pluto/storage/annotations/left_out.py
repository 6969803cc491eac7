"""Which regions are holes in the others. Every command, Python and the viewer go by these rules."""

import re
from collections.abc import Sequence

import numpy as np
import shapely

from napari_pluto.arrays import Mask
from napari_pluto.storage.annotations.model import class_parts

REVIEWED, IGNORE = "Region*", "Ignore*"
"""QuPath's own classes for an area that is worked in, and for one that is left out."""
_EXCLUSION = re.compile(r"(ignored?|excluded?|exclusions?)([\s_-]*(area|region|zone)s?)?[\s_-]*\d*|_2", re.IGNORECASE)
"""CAMELYON16 has its exclusions in the group `Exclusion` or `_2`."""
_UNFIT_TISSUE = {"necrosis", "necrotic", "fold", "folds", "artefact", "artefacts", "artifact", "artifacts"}


def is_exclusion(label: str) -> bool:
    """Whether a class or a name means only that the area is left out, and so is no kind of tissue."""
    return any(_EXCLUSION.fullmatch(part.removesuffix("*")) for part in class_parts(label))


def leaves_out(label: str) -> bool:
    """As in QuPath, a class that ends in a star is ignored too; but its `Region*` marks an area to work in."""
    label = label.strip().casefold()
    return is_exclusion(label) or label in _UNFIT_TISSUE or (label.endswith("*") and label != REVIEWED.casefold())


def cutouts(shapes: Sequence[shapely.Geometry], labels: Sequence[str]) -> Mask:
    """CAMELYON17 draws the holes in its `metastases` as the group `normal`. Elsewhere that is an ordinary class."""
    found, names = np.zeros(len(shapes), bool), np.array([label.strip().casefold() for label in labels], object)
    if (is_normal := names == "normal").any() and (is_tumour := names == "metastases").any():
        outlines = np.array(shapes, object)
        inside = shapely.intersection(outlines[is_normal], shapely.union_all(outlines[is_tumour]))
        found[is_normal] = shapely.area(inside) > shapely.area(outlines[is_normal]) / 2
    return found
