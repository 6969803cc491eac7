"""The trade between speed and accuracy that users choose. Free of torch, for the panel's sake."""

from dataclasses import dataclass

from napari_pluto.errors import ModelError


@dataclass(frozen=True)
class Quality:
    name: str
    description: str
    coarsening: float = 1.0
    """The pixels that the network sees are this much wider than those it was trained on."""
    orientations: int = 1
    """The maps of this many flips of a tile are averaged."""
    allows_int8: bool = True


FAST = Quality("fast", "For a first look. It merges or misses more nuclei.", coarsening=1.25)
BALANCED = Quality("balanced", "Right for most work.")
ACCURATE = Quality("accurate", "Slightly better, and much slower.", orientations=4, allows_int8=False)
QUALITIES = (FAST, BALANCED, ACCURATE)


def find_quality(name: str) -> Quality:
    for quality in QUALITIES:
        if quality.name == name.strip().lower():
            return quality
    raise ModelError(f"There is no quality '{name}'. Give one of: {', '.join(each.name for each in QUALITIES)}.")
