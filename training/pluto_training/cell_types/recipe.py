"""What a cell-types head learns from, and how. Free of torch."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from napari_pluto.models.backbone.starting_weights import REPOSITORY
from napari_pluto.models.cards import Record
from napari_pluto.models.cell_types.head import KIND, MAX_TYPES, TokenSettings
from napari_pluto.models.instances.card import Share
from pluto_training.common.loop.schedule import Schedule
from pluto_training.common.source import DataSource


class TypesSource(DataSource):
    classes: tuple[str, ...] = ()
    """Names for the values 1, 2, ... in `classes/`, with "-" for one to leave out."""
    copies: int = Field(2, ge=0, le=32)
    """How many turned, zoomed and restained copies of each image are learnt from beside it."""
    weight: PositiveFloat = 1.0
    """Its share of a network's crops, against the other sources' weights."""


class NetworkTraining(Record):
    schedule: Schedule = Schedule(steps=3000, batch_size=40, validations=4, keep="last")
    windows: int = Field(2, ge=1, le=8)
    """How many of the tokens' windows a crop is wide."""
    ihc: Share = 0.25
    """The share of the crops that is made into Ki-67 IHC. Each of those is stained twice."""
    zooms: tuple[PositiveFloat, PositiveFloat] = (0.85, 1.2)
    """The least and the most that a crop of H&E is enlarged."""
    ihc_zooms: tuple[PositiveFloat, PositiveFloat] = (0.8, 1.5)
    """Likewise for made IHC. Antigen retrieval shrinks or swells nuclei, and a camera's scale is often a guess."""
    wear: Share = 0.45
    """The share of made IHC whose nuclei are also eroded, wrinkled and thinned out."""
    agreement: float = Field(1.0, ge=0)
    """The weight of the loss that has those two stainings give the same answers."""
    token_dropout: Share = 0.2
    """The share of the crops whose tokens are hidden, so that the convolutions learn the types too."""


class TypesRecipe(Record):
    """A head that training starts from brings its own `backbone` and `tokens`."""

    kind: Literal["cell-types"] = KIND
    description: str = ""
    stain: str = ""
    licence: str = "unstated"
    limits: str = ""
    classes: tuple[str, ...] = Field((), max_length=MAX_TYPES)
    """The order of the types. Any others follow."""
    backbone: str = REPOSITORY
    tokens: TokenSettings = TokenSettings()
    network: NetworkTraining | None = None
    """Trains the network that `tokens.network` describes. That needs tens of thousands of typed nuclei."""
    leans: dict[str, float] = Field(default_factory=dict)
    """Added to a network's logits, by type, to mend a type that it calls too often or too seldom."""
    ihc_leans: dict[str, float] = Field(default_factory=dict)
    """Added to those on IHC, where a tumour cell lacks the cytoplasm that marks it on H&E."""
    steps: PositiveInt = 100
    """The most iterations of L-BFGS in one fit."""
    penalties: tuple[PositiveFloat, ...] = Field((1, 0.3, 0.1, 0.03, 0.01), min_length=1, max_length=50)
    """The strengths of regularisation to choose from."""
    dab: Share = 0.15
    """The share of the copies that is recoloured as haematoxylin and DAB."""
    hold_out: float = Field(0.2, ge=0, le=0.5)
    """Without `validation`, about this share of the nuclei chooses the penalty, and is then learnt too."""
    seed: int = Field(0, ge=0, lt=2**32)
    train: tuple[TypesSource, ...] = Field((TypesSource(),), min_length=1)
    validation: TypesSource | None = None
    test: tuple[TypesSource, ...] = ()
    """Scored once, after training, for the head's card."""
