"""The options that choose a slide's tiles, for the analyses that read them."""

import hashlib
from typing import Generic, Self

from napari_pluto.analysis.contract import Analysis, Result
from napari_pluto.analysis.options import Shape
from napari_pluto.analysis.regions import RegionOption, read_region
from napari_pluto.slide.slide import Slide

REGION_RANK, TISSUE_RANK, ALL_AREA_RANK = 1, 3, 5


class TileArea(Analysis[Result], Generic[Result]):
    region: RegionOption = None
    """All the tiles of this shape or annotation file, glass included."""
    within: Shape | None = None
    """Only those of the tissue's tiles that overlap this shape."""
    tissue_only: bool = True

    @property
    def is_partial(self) -> bool:
        return self.region is not None or self.within is not None

    @property
    def is_remembered(self) -> bool:
        """A run on the viewer's current view is not recorded, or the project would repeat it."""
        return self.within is None

    @property
    def rank(self) -> int:
        if self.is_partial:
            return REGION_RANK
        return TISSUE_RANK if self.tissue_only else ALL_AREA_RANK

    @property
    def area(self) -> str:
        return "region" if self.is_partial else "" if self.tissue_only else "all-area"

    @property
    def area_name(self) -> str:
        """The word that is added to an export's name if a result for a larger area has the plain name."""
        return "region" if self.is_partial else "tissue"

    @property
    def area_digest(self) -> str:
        return short_digest(self.model_dump_json(include={"region", "within", "tissue_only"}))

    def for_slide(self, slide: Slide) -> Self:
        return self if self.region is None else self.model_copy(update={"region": read_region(self.region, slide)})


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
