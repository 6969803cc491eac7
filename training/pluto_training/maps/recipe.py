"""What a head that maps regions learns from, and how. Free of torch."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from napari_pluto.models.backbone.starting_weights import TISSUE
from napari_pluto.models.cards import Record
from napari_pluto.models.instances.card import Share
from napari_pluto.models.maps.card import KIND, MAX_CLASSES, Byte, ClassName, MapNetwork
from pluto_training.common.source import DataSource


class Growth(Record):
    """How regions are grown from typed nuclei."""

    epithelial: str
    lymphocyte: str
    """The types' names in `points/`, or their values in `classes/`."""
    reach_um: PositiveFloat = 10
    """Epithelium reaches this far from its nuclei."""
    doubt_um: PositiveFloat = 25
    """It may reach this far, where no other nuclei lie."""
    by_colour: bool = True
    """Whether colour may move a border. It should not where cells have pale mucus beside their nuclei."""


class Outline(Record):
    classes: tuple[ClassName, ...]
    corners: tuple[NonNegativeInt, ...] = Field(min_length=6)
    """x, y, x, y, ... in the picture's pixels."""


class MapSource(DataSource):
    weight: PositiveFloat = 1
    """How often it is drawn, against the other sources."""
    masks: dict[int, tuple[ClassName, ...]] = Field(default_factory=dict)
    """For each value in `masks/`, the classes that such a pixel may be. Other values are unlabelled."""
    pictures: dict[str, tuple[ClassName, ...]] = Field(default_factory=dict)
    """Without masks: for each pattern of file names, the classes that its pixels may be, or none if unlabelled."""
    picks: dict[str, str] = Field(default_factory=dict)
    """Named lists of words. In a pattern, `{name}` stands for any word of that list."""
    outlines: tuple[Outline, ...] = ()
    """Polygons that label parts of `pictures`. Only the box around them is learnt from."""
    grow: Growth | None = None
    is_dim: bool = False
    """Its glass is grey, so all its pictures are brightened alike."""
    groups: str = ""
    """A table, relative to `path`, with the columns `file` and `case`. A case is held out whole."""
    hold_out: Share | None = None
    """In place of the recipe's."""
    labels: str = ""
    """How its labels were made, for the card, where that needs saying."""


class Schedule(Record):
    steps: PositiveInt = 300
    batch_size: PositiveInt = 4
    """Crops of 256 pixels."""
    reuse: PositiveInt = 1
    """How often a crop is learnt from. On a CPU the backbone costs the most, and its tokens can be kept."""
    rate: PositiveFloat = 0.002
    weight_decay: float = Field(0.05, ge=0)
    most_seconds: PositiveFloat | None = None
    """The schedule is shortened, if need be, to end in this time."""
    validations: PositiveInt = 4
    self_training: float = Field(0, ge=0)
    """The weight of the head's own labels, made on plain crops, where the given ones leave a choice."""


class Augmentation(Record):
    zoom: float = Field(1.25, ge=1, le=3)
    mixed: Share = 0.25
    """The share of crops that take in pieces of other pictures."""
    stain: float = Field(0.6, ge=0, le=2)
    """How far colours stray."""
    ihc: Share = 0.0
    """The share of crops that is recoloured from H&E to haematoxylin and DAB."""
    artefacts: Share = 0.1
    """The share with made glass or ink, for a head that has the class `background`."""


class MapRecipe(Record):
    """A head that training starts from brings its own `backbone` and `network`."""

    kind: Literal["regions"] = KIND
    description: str = ""
    licence: str = "unstated"
    limits: str = ""
    classes: tuple[ClassName, ...] = Field((), max_length=MAX_CLASSES)
    clear: tuple[ClassName, ...] = ()
    """Classes that take no stain. They are ruled out where a stained pixel's label leaves a choice."""
    offsets: dict[str, float] = Field(default_factory=dict)
    """Added to these classes' log odds after training, where a class's area comes out too large or too small."""
    colours: dict[str, tuple[Byte, Byte, Byte]] = Field(default_factory=dict)
    backbone: str = TISSUE
    network: MapNetwork = MapNetwork()
    schedule: Schedule = Schedule()
    augmentation: Augmentation = Augmentation()
    hold_out: float = Field(0.2, ge=0, le=0.5)
    seed: int = Field(0, ge=0, lt=2**32)
    train: tuple[MapSource, ...] = Field((MapSource(),), min_length=1)
