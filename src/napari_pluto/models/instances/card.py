"""The card of a head that outlines objects, and the settings of each architecture. Free of torch."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from napari_pluto.errors import ModelError
from napari_pluto.kinds import OBJECT_KINDS
from napari_pluto.models.cards import MAX_CLASSES, BackboneRecord, Card, Record, parse_card

InstanceKind = Literal["nuclei", "glands"]
Architecture = Literal["hover", "mask-rcnn", "mask2former"]

Width = Annotated[int, Field(ge=4, le=1024)]
Share = Annotated[float, Field(ge=0, le=1)]


class HoverSettings(Record):
    blocks: tuple[Annotated[int, Field(ge=1, le=12)], ...] = Field((2, 4), min_length=1)
    """The backbone blocks whose tokens the head reads."""
    window: int = Field(96, ge=32, le=512, multiple_of=16)
    """The side in pixels of the squares within which tokens attend to each other."""
    widths: tuple[Width, Width, Width, Width] = (16, 32, 64, 96)
    """Channels at 1, 2, 4 and 8 times the stride."""
    stride: Literal[1, 2] = 1
    """The width in pixels of a cell of the maps. Large objects need no finer one than 2, at a quarter of the work."""
    context: int = Field(0, ge=0, le=16)
    """More pairs of layers at the coarsest stride, each of which sees two cells further."""
    rim_um: float | None = Field(None, gt=0)
    """For objects too large to see whole: depth and offsets are measured from the nearest edge, up to this far in."""
    orientations: Literal[1, 2, 4] = 1
    """The maps of at least this many flips of a tile are averaged. A head at a coarse mpp can afford several."""


class WatershedSettings(Record):
    foreground: Share = 0.5
    """The probability from which a pixel is nuclear."""
    peak: Share = 0.45
    """The depth, from 0 at an edge to 1 at a centre, from which a peak can seed a nucleus."""
    prominence: float = Field(0.25, gt=0, le=1)
    """How far the depth must dip between two peaks for them to be two nuclei."""
    ridge_weight: float = Field(0.25, ge=0)
    """How much a jump in the horizontal and vertical maps takes from that depth."""
    min_area_um2: float = Field(3.0, ge=0)


class DetectorSettings(Record):
    """What Mask R-CNN and Mask2Former share. The defaults suit nuclei at 0.5 mpp."""

    pyramid: Literal["adapter", "plain"] = "adapter"
    """Where the maps at strides 4 to 32 come from: a ViT-Adapter, or the backbone's tokens alone."""
    blocks: tuple[Annotated[int, Field(ge=1, le=12)], ...] = Field((2, 4), min_length=1, max_length=4)
    """The backbone blocks whose tokens are read. The adapter meets the backbone once for each."""
    width: int = Field(64, ge=32, le=1024, multiple_of=32)
    """Channels of the maps and of the layers that read them."""
    window: int = Field(96, ge=32, le=2048, multiple_of=32)
    """The side in pixels of the squares that an image is cut into. Each is searched on its own."""
    margin: int = Field(16, ge=16, le=512, multiple_of=16)
    """Pixels that are seen around a window."""
    min_score: Share = 0.5
    """The confidence from which an object is kept."""
    mask_threshold: Share = 0.5
    """The probability from which a pixel is in an object's mask."""
    min_unhidden: Share = 0.6
    """A mask of which surer ones leave less than this share is a second try at one of their objects."""
    min_area_um2: float = Field(3.0, ge=0)

    @field_validator("blocks")
    @classmethod
    def _blocks_rise(cls, blocks: tuple[int, ...]) -> tuple[int, ...]:
        if list(blocks) != sorted(set(blocks)):
            raise ValueError("each block must be later than the one before")
        return blocks


class MaskRcnnSettings(DetectorSettings):
    anchors: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (12, 24, 48, 96)
    """Sides in pixels of the boxes that proposals start from, at strides 4, 8, 16 and 32."""
    proposals: int = Field(300, ge=1, le=5000)
    """The most boxes that are judged in a window, and so the most objects."""
    sampled_boxes: int = Field(64, ge=4, le=2048)
    """How many boxes of a crop are learnt from at each step."""
    mask_side: int = Field(14, ge=4, le=112, multiple_of=2)
    mask_layers: int = Field(2, ge=1, le=8)


class Mask2FormerSettings(DetectorSettings):
    queries: int = Field(100, ge=1, le=2000)
    """The most objects in a window with its margin."""
    encoder_layers: int = Field(1, ge=1, le=12)
    decoder_layers: int = Field(3, ge=1, le=12)
    points: int = Field(2048, ge=16, le=65536)
    """How many points of each mask are learnt from at each step."""


NetworkSettings = HoverSettings | MaskRcnnSettings | Mask2FormerSettings
ARCHITECTURES: dict[Architecture, type[NetworkSettings]] = {
    "hover": HoverSettings,
    "mask-rcnn": MaskRcnnSettings,
    "mask2former": Mask2FormerSettings,
}
ARCHITECTURE_NAMES: dict[Architecture, str] = {
    "hover": "HoVer",
    "mask-rcnn": "Mask R-CNN",
    "mask2former": "Mask2Former",
}


def network_of_architecture(network: Any, info: ValidationInfo) -> NetworkSettings:
    """Validates a `network` field as the settings of the `architecture` field that is declared before it."""
    return ARCHITECTURES[info.data.get("architecture", "hover")].model_validate(network)


class HeadCard(Card):
    """The card of a head that outlines objects."""

    kind: InstanceKind
    architecture: Architecture
    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    """A head tells classes apart if it has several."""
    mpp: float = Field(ge=0.05, le=100)
    patch_size: PositiveInt
    backbone: BackboneRecord
    network: NetworkSettings
    watershed: WatershedSettings = WatershedSettings()
    """For the HoVer architecture alone."""
    training_steps: int

    _network = field_validator("network", mode="before")(network_of_architecture)

    @property
    def min_area_um2(self) -> float:
        return (self.watershed if isinstance(self.network, HoverSettings) else self.network).min_area_um2

    def details(self) -> dict[str, str]:
        network = ARCHITECTURE_NAMES[self.architecture]
        if isinstance(self.network, DetectorSettings):
            network += " on a ViT-Adapter" if self.network.pyramid == "adapter" else " on a plain feature pyramid"
        return {
            "network": network,
            "classes": ", ".join(self.classes) if len(self.classes) > 1 else "",
            "works at": f"{self.mpp:g} mpp, patch {self.patch_size}, on {self.backbone.id}",
        }

    @model_validator(mode="after")
    def _patches_fit(self) -> Self:
        check_patch_size(self.patch_size, self.network)
        return self


def check_patch_size(patch_size: int, network: NetworkSettings) -> None:
    unit = 8 * (network.stride if isinstance(network, HoverSettings) else 1)
    if patch_size % unit or network.window % patch_size:
        raise ValueError(f"patch_size must be a multiple of {unit} that divides the window of {network.window}")


def require_architecture(architecture: Architecture) -> None:
    """Refuse one whose extra is not installed, without importing it."""
    if architecture == "mask2former" and find_spec("transformers") is None:
        raise ModelError("Mask2Former needs transformers. Install it with: pip install 'napari-pluto[mask2former]'")


def read_card(path: Path) -> HeadCard:
    return parse_card(path, HeadCard, OBJECT_KINDS)
