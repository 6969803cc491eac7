"""Where in a cell the DAB is scored, and what the antibody is."""

import re
import unicodedata
from typing import Literal, NamedTuple

from napari_pluto.storage.nuclei.measurements import CYTOPLASM_DAB, MEMBRANE_DAB, NUCLEAR_DAB

Staining = Literal["nuclear", "cytoplasmic", "membranous"]
COMPLETE = 0.85
"""The least completeness of a membrane that is called complete."""
_MEMBRANE_MARKER = re.compile(r"(anti)?(her2|c?erbb2|pdl1|cd274)")
_KI67 = re.compile(r"(anti)?(m?ki67|mib1)(clone)?(ki67|mib1|309|sp6|mm1|k2)?")


class Part(NamedTuple):
    column: str
    """The measurement that is graded."""
    name: str


PARTS: dict[Staining, Part] = {
    "nuclear": Part(NUCLEAR_DAB, "nuclei"),
    "cytoplasmic": Part(CYTOPLASM_DAB, "cytoplasm"),
    "membranous": Part(MEMBRANE_DAB, "membranes"),
}


def is_ki67(marker: str) -> bool:
    """In any usual spelling, with or without its clone."""
    return bool(_KI67.fullmatch(_bare(marker)))


def usual_staining(marker: str) -> Staining | None:
    """Of Ki-67, HER2 and PD-L1."""
    return "nuclear" if is_ki67(marker) else "membranous" if _MEMBRANE_MARKER.match(_bare(marker)) else None


def _bare(marker: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", marker).casefold()))
