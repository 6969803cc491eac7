"""The card of a head that maps regions. Free of torch."""

from pathlib import Path
from typing import Annotated, Final, Literal, Self

from pydantic import Field, model_validator

from napari_pluto.models.cards import BackboneRecord, Card, Record, parse_card

KIND: Final = "regions"
DEFAULT_HEAD = "tissue-map"
BACKGROUND = "background"
"""The class of glass and ink, which is neither drawn nor counted."""
MAX_CLASSES = 31
MAX_NAME = 60
PATCH = 16
STRIDE = 4
"""The width of a square of the map, in the pixels that the head sees."""
REACH = 128
"""No square depends on pixels or tokens that are further away than this."""
FEATURES = 64
"""How many numbers describe a patch, for teaching."""

Byte = Annotated[int, Field(ge=0, le=255)]
Width = Annotated[int, Field(ge=4, le=1024)]
ClassName = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]


class MapNetwork(Record):
    mpp: float = Field(1.0, ge=0.1, le=32)
    blocks: tuple[Annotated[int, Field(ge=1, le=64)], ...] = Field((4, 6, 8), min_length=1, max_length=8)
    """The backbone blocks whose tokens are read. Later ones are not run."""
    window: Literal[128, 256] = 128
    """The side in pixels of the squares within which tokens attend to each other."""
    widths: tuple[Width, Width, Width, Width] = (16, 32, 64, 128)
    """Channels at strides 2, 4, 8 and 16."""


class MapCard(Card):
    kind: Literal["regions"] = KIND
    classes: tuple[ClassName, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    taught_from: tuple[ClassName, ...] = Field((), max_length=MAX_CLASSES)
    """Of a head that was taught by strokes: the classes of its network, which a last layer turns into its own."""
    colours: dict[str, tuple[Byte, Byte, Byte]] = Field(default_factory=dict)
    network: MapNetwork = MapNetwork()
    backbone: BackboneRecord
    training_steps: int = 0

    @property
    def network_classes(self) -> tuple[str, ...]:
        return self.taught_from or self.classes

    @property
    def square_um(self) -> float:
        return self.network.mpp * STRIDE

    def details(self) -> dict[str, str]:
        works_at = f"{self.network.mpp:g} mpp, on {self.backbone.id}, with a class for every {self.square_um:g} µm"
        return {"classes": ", ".join(self.classes), "works at": works_at}

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("two classes have one name")
        return self


def read_map_card(path: Path) -> MapCard:
    return parse_card(path, MapCard, (KIND,))
