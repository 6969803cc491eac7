"""What a head file says about itself, and where heads are found. Free of torch, for the panel's sake."""

import hashlib
import json
import time
from collections.abc import Collection
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationInfo, field_validator, model_validator
from safetensors import SafetensorError, safe_open

from napari_pluto import locations
from napari_pluto.errors import ModelError, PlutoError, one_line
from napari_pluto.kinds import HEAD_KINDS, OBJECT_KINDS
from napari_pluto.wording import option

FORMAT_VERSION = 1
CARD_KEY = "napari_pluto.card"
SUFFIX = ".safetensors"
SHIPPED_DIR = Path(__file__).parent.parent / "weights"

InstanceKind = Literal["nuclei", "glands"]
Architecture = Literal["hover", "mask-rcnn", "mask2former"]
MAX_CLASSES = 255
_TIME_STEP_SECONDS = 2

Width = Annotated[int, Field(ge=4, le=1024)]
Share = Annotated[float, Field(ge=0, le=1)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class BackboneRecord(Record):
    id: str
    revision: str
    fingerprint: str


class DataCredit(Record):
    name: str
    credit: str
    licence: str
    images: int
    labels: str
    fingerprints: tuple[str, ...] = ()
    """Short digests of the images trained on, so that a later tuning holds out others."""


class Card(Record):
    """What the card of every kind of head holds."""

    format_version: Literal[1] = 1
    kind: str
    description: str = ""
    classes: tuple[str, ...]
    training_data: tuple[DataCredit, ...] = ()
    licence: str = "unstated"
    limits: str = ""
    """What it should not be trusted with, in plain words."""
    scores: dict[str, dict[str, float]] = Field(default_factory=dict)
    """Metrics by data split, such as `scores["MoNuSeg test"]["pq"]`."""

    def details(self) -> dict[str, str]:
        """The rows that `napari-pluto heads` prints for this kind alone. Empty ones are left out."""
        return {}


_Card = TypeVar("_Card", bound=Card)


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


def list_heads(kind: str | None = None) -> list[Path]:
    """The shipped heads, then the user's. Asking for one kind leaves out the files whose kind cannot be read."""
    paths = [*sorted(SHIPPED_DIR.glob(f"*{SUFFIX}")), *sorted(locations.heads_dir().glob(f"*{SUFFIX}"))]
    return [path for path in paths if kind is None or _is_kind(path, kind)]


def _is_kind(path: Path, kind: str) -> bool:
    try:
        return head_kind(path) == kind
    except ModelError:
        return False


def find_head(head: str | Path) -> Path:
    """The file of a head that is given by name or by path."""
    named = list_heads()
    for path in named:
        if path.stem == str(head):
            return path
    if Path(head).is_file():
        return Path(head)
    names = ", ".join(path.stem for path in named)
    raise ModelError(f"There is no head '{head}'. Give a head's file, or one of these names: {names}.")


def damaged_head(path: Path, error: Exception) -> ModelError:
    return ModelError(f"{path.name} is a damaged head ({one_line(error)}). Copy or train it again.")


def head_kind(path: Path) -> str:
    """A key of `HEAD_KINDS`."""
    return _card_fields(path)["kind"]


def find_head_of_kind(head: str | Path, kind: str, given_as: str = "start_from") -> Path:
    """As `find_head`, but it refuses a head of another kind. `given_as` is the option that named it."""
    path = find_head(head)
    if (found := head_kind(path)) != kind:
        does, should = HEAD_KINDS[found].does, HEAD_KINDS[kind].does
        raise ModelError(f"{path.stem} {does}. Give {option(given_as)} a head that {should}.")
    return path


def read_any_card(path: Path) -> Card:
    return parse_card(path, resolve_name(HEAD_KINDS[head_kind(path)].card), HEAD_KINDS)


def read_card(path: Path) -> HeadCard:
    return parse_card(path, HeadCard, OBJECT_KINDS)


def parse_card(path: Path, card_type: type[_Card], kinds: Collection[str]) -> _Card:
    """The card of a head, which must be of one of `kinds`."""
    fields = _card_fields(path)
    if fields["kind"] not in kinds:
        kind = HEAD_KINDS[fields["kind"]]
        raise ModelError(f"{path.stem} {kind.does}. Run it with 'napari-pluto {kind.command}', or choose another head.")
    try:
        return card_type.model_validate(fields)
    except (ValueError, PlutoError) as error:
        raise damaged_head(path, error) from error


def _card_fields(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
        if CARD_KEY not in metadata:
            raise ModelError(f"{path.name} is not a napari-pluto head. 'napari-pluto heads' lists them.")
        fields = dict(json.loads(metadata[CARD_KEY]))
        if fields.get("format_version", 0) > FORMAT_VERSION:
            raise ModelError(f"{path.name} was written by a newer napari-pluto. Upgrade to use it.")
        if fields.get("kind") not in HEAD_KINDS:
            raise ValueError(f"its kind is none of {', '.join(HEAD_KINDS)}")
        return fields
    except (SafetensorError, OSError, ValueError, TypeError, RecursionError) as error:
        raise damaged_head(path, error) from error


def file_digest(path: Path) -> str:
    """The file's SHA-256. It is read again only once its size or times have changed."""
    stat = path.stat()
    stamp = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    # Some file systems keep times in steps of 2 s, so a file that was just written can change again unnoticed.
    is_settled = time.time() - stat.st_mtime > _TIME_STEP_SECONDS
    return (_digest if is_settled else _digest.__wrapped__)(path.absolute(), stamp)


@lru_cache(maxsize=256)
def _digest(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
