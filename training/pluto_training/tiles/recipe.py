"""The settings of a tile head's training, as its TOML recipe gives them. Free of torch."""

from typing import Self

from pydantic import Field, PositiveFloat

from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.cards import Record
from pluto_training.common.source import DataSource


class MoreTiles(DataSource):
    """Further pictures to train on, of some of the classes."""

    table: str | None = None
    """A CSV under DATA whose `file` and `diagnosis` columns label the pictures, in place of folders."""
    masks: str | None = None
    """A folder under DATA with a PNG for each picture. Only tiles that are mostly not zero in it are used."""
    most: int | None = Field(None, ge=1)
    """The most tiles that are drawn from one picture."""
    laboratories: int = Field(0, ge=0, le=32)


class TileRecipe(Record):
    description: str = ""
    tissue: str = Field("", title="Meant for")
    """The tissue that the head is for, such as "H&E breast sections". It is shown wherever the head is used."""
    licence: str = "unstated"
    limits: str = ""
    steps: int = Field(300, ge=1)
    """The most iterations of L-BFGS in one fit."""
    penalties: tuple[PositiveFloat, ...] = Field(
        (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001), min_length=1, max_length=50
    )
    """The strengths of regularisation to choose from."""
    copies: int = Field(0, ge=0, le=32)
    """How many turned and restained copies of each picture are trained on beside it."""
    laboratories: int = Field(0, ge=0, le=32)
    """How many more copies are made as from other laboratories. For H&E only, since they change its hues widely."""
    steadiness: float = Field(0, ge=0)
    """How much harder than the weights a change of answer between a picture and its copies is penalised."""
    tolerance: float = Field(0, ge=-2, le=100)
    """How much stranger than usual tissue may be before it is unknown, in log odds. At 100, nothing is."""
    embedding: EmbeddingSettings | None = None
    """By default, tiles that suit the pictures."""
    aliases: dict[str, str] = Field(default_factory=dict)
    """The class of each folder that is not named after its own."""
    train: DataSource = DataSource()
    """A folder that holds one folder a class."""
    more: tuple[MoreTiles, ...] = ()
    validation: DataSource | None = None
    """By default, folds of the training pictures."""
    test: tuple[DataSource, ...] = ()
    """Scored once, after training, for the head's card."""

    def at_mpp(self, mpp: float | None) -> Self:
        """The recipe with this resolution for every source, if one is given."""

        def changed(source: DataSource) -> DataSource:
            return source.model_copy(update={"mpp": mpp or source.mpp})

        validation, test = self.validation and changed(self.validation), tuple(map(changed, self.test))
        return self.model_copy(update={"train": changed(self.train), "validation": validation, "test": test})
