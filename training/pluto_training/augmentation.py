"""How training crops are varied. Free of torch."""

from pydantic import Field

from napari_pluto.models.cards import Record, Share


class Augmentation(Record):
    stain: Share = 0.85
    """The share of crops whose stain is changed."""
    dab: Share = 0.15
    """The share of crops that are recoloured as haematoxylin and DAB."""
    camera: Share = 0.0
    """The share of crops that are made soft, flat and tinted, as by a camera on a microscope."""
    zoom: float = Field(1.3, ge=1, le=2)
    """Crops are enlarged or shrunk by up to this factor."""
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
