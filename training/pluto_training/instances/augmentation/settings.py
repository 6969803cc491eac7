"""How training crops are varied. Free of torch."""

from pydantic import Field

from napari_pluto.models.cards import Record
from napari_pluto.models.instances.card import Share


class Augmentation(Record):
    stain: Share = 0.85
    """The share of crops whose stain is changed."""
    dab: Share = 0.15
    """The share of crops that are recoloured as haematoxylin and DAB."""
    ki67: Share = 0.0
    """The share that are recoloured in the extremes of a nuclear stain instead: very pale, speckled, or black."""
    hue: Share = 0.0
    """The share of crops whose colour channels are swapped, as if by other dyes."""
    artefacts: Share = 0.0
    """The share of crops that are partly or wholly glass, ink, dust or blur, in which nothing is to be found."""
    camera: Share = 0.0
    """The share of crops that are made soft, flat and tinted, as by a camera on a microscope."""
    zoom: float = Field(1.3, ge=1, le=2)
    """Crops are enlarged or shrunk by up to this factor."""
    giants: Share = 0.0
    """The share of crops that are enlarged by up to 1.8 times more, since open data has few very large nuclei."""
    copies: int = Field(1, ge=1, le=8)
    """How many crops of a HoVer head's batch are one cut, each flipped and stained anew. Cutting is the slow part."""
    twins: float = Field(0.25, ge=0, le=0.5)
    """The share of a batch that repeats other crops a few pixels aside, and must give the same maps."""
    window_seams: bool = True
    """Put the attention window's border inside the crop, where it is when whole slides are read."""
    crowding: Share = 1.0
    """How much an image's count of objects adds to its chance. At 0, one with a few large glands counts as much."""
    reuse: int = Field(1, ge=1, le=16)
    """How many steps learn from each crop. Its tokens are computed once, which pays if deep blocks are read.

    Crops that are reused have no twins.
    """
