"""The settings of a MIL head's training. Free of torch."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.cards import Record

_LEAST_STEPS, _PASSES = 300, 10


class MilSchedule(Record):
    steps: PositiveInt | None = None
    """The steps of each fold and of the final head. By default 300, or ten passes over the slides if that is more."""
    batch_size: int = Field(8, ge=1, le=256)
    """Bags in a step."""
    bag_size: int = Field(4096, ge=1, le=1_000_000)
    """The most tiles that a step draws from one slide. Predictions always use them all."""
    learning_rate: PositiveFloat = 0.0002
    weight_decay: float = Field(0.1, ge=0)
    dropout: float = Field(0.25, ge=0, lt=1)
    even_attention: float = Field(0.5, ge=0, le=1)
    """The share of the loss that is taken with the same attention on every tile."""
    seed: int = Field(0, ge=0, lt=2**32)

    def steps_for(self, bags: int) -> int:
        return self.steps or max(_LEAST_STEPS, _PASSES * bags // self.batch_size)


class MadeBags(Record):
    """Bags that are drawn from labelled tiles, where there are no labelled slides. Only the bags' labels are kept."""

    name: str
    train: str
    validation: str
    """Like `train`, a folder under DATA that holds one folder a class."""
    mpp: float = Field(ge=0.05, le=100)
    background: str
    """The class whose tiles fill every bag. A bag with tiles of another class takes that one's label."""
    count: int = Field(1000, ge=4, le=100_000)
    size: int = Field(64, ge=1, le=10_000)
    shares: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field((0.02, 0.05, 0.1, 0.25, 0.5), min_length=1)
    """The shares of a bag's tiles that have its class. Each share is used equally often."""


class Cases(Record):
    """Cases that are each several small pictures, such as camera fields, where there are no whole slides."""

    name: str
    table: str
    """A CSV under DATA, with the columns `file` (a path from the table), `case` and `diagnosis`."""
    mpp: float = Field(ge=0.05, le=100)
    classes: dict[str, tuple[str, ...]] = Field(min_length=2)
    """The diagnoses that make up each class. Pictures of any other are left out."""
    train: str = "."
    """The folder, from the table, whose pictures are trained on."""
    test: str | None = None
    """The same, for those that score the finished head."""


class MilRecipe(Record):
    description: str = ""
    tissue: str = Field("", title="Meant for")
    """The tissue that the head is for, such as "H&E breast sections". It is shown wherever the head is used."""
    limits: str = ""
    licence: str = "unstated"
    data_credit: str = "unstated"
    data_licence: str = "unstated"
    folds: NonNegativeInt | None = None
    """By default 5, or as many as the rarest class can fill. With 0 there is no cross-validation."""
    hidden: int = Field(64, ge=4, le=1024)
    tolerance: float = Field(0, ge=-2, le=100)
    """How much stranger than usual tissue may be before it is unknown, in log odds. At 100, nothing is."""
    embedding: EmbeddingSettings | None = None
    schedule: MilSchedule = MilSchedule()
    made_bags: MadeBags | None = None
    cases: Cases | None = None

    @field_validator("folds")
    @classmethod
    def _leaves_slides_to_train_on(cls, folds: int | None) -> int | None:
        if folds == 1:
            raise ValueError("one fold leaves nothing to train on; give 2 or more, or 0 for none")
        return folds
