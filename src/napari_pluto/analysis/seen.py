"""What the nuclei head has seen of a tile, which the next head need not read or compute again."""

from typing import TYPE_CHECKING, NamedTuple

from napari_pluto.arrays import Pixels
from napari_pluto.geometry import Box

if TYPE_CHECKING:
    from napari_pluto.models.backbone.known_tokens import KnownTokens


class Seen(NamedTuple):
    pixels: Pixels
    box: Box
    """What the pixels cover, in pixels of their own size."""
    scale: float
    """Their width in level-0 pixels."""
    tokens: "KnownTokens"

    def crop(self, box: Box, scale: float) -> Pixels | None:
        """None unless it has all of that box at that scale."""
        left, top, right, bottom = (int(edge - start) for edge, start in zip(box, self.box[:2] * 2, strict=True))
        is_within = min(left, top) >= 0 and right <= self.box.width and bottom <= self.box.height
        return self.pixels[top:bottom, left:right] if is_within and scale == self.scale else None
