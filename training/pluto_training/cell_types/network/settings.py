"""How the network of a cell-types head is trained. Free of torch."""

from pydantic import Field, PositiveFloat

from napari_pluto.models.cards import Record
from napari_pluto.models.instances.card import Share
from pluto_training.instances.recipe import Schedule


class NetworkTraining(Record):
    schedule: Schedule = Schedule(steps=3000, batch_size=40, validations=4, keep="last")
    """Each crop of a batch is stained twice."""
    ihc: Share = 0.5
    """The share of the crops that is made into Ki-67 IHC."""
    zooms: tuple[PositiveFloat, PositiveFloat] = (0.85, 1.2)
    """The least and the most that a crop of H&E is enlarged."""
    ihc_zooms: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.2)
    """Likewise for made IHC. Antigen retrieval shrinks nuclei."""
    wear: Share = 0.6
    """The share of made IHC whose nuclei are also eroded, wrinkled and thinned out."""
    agreement: float = Field(1.0, ge=0)
    """The weight of the loss that has a crop's two stainings give the same answers."""
    token_dropout: Share = 0.2
    """The share of the crops whose tokens are hidden, so that the convolutions learn the types too."""
