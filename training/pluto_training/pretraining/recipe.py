"""The typed settings of a pretraining run. Free of torch."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from napari_pluto.models.cards import Record

SCRATCH = "scratch"
"""The value of `start` that means random weights."""


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("give the lower bound first")
    return pair


_Share = Annotated[float, Field(ge=0, le=1)]
_Weight = Annotated[float, Field(ge=0)]
_Mpp = Annotated[float, Field(ge=0.05, le=100)]
_Side = Annotated[int, Field(ge=16, le=1024)]


class Source(Record):
    """A slide, or a folder of slides or images."""

    path: str
    """Relative to the DATA folder."""
    name: str = ""
    mpp: _Mpp | None = None
    weight: PositiveFloat = 1.0
    """Its share of the tiles, against the other sources' weights."""
    credit: str = "unstated"
    licence: str = "unstated"


class Tiles(Record):
    size: _Side = 288
    """The side of the piece of tissue from which a tile's views are cut."""
    mpps: tuple[_Mpp, ...] = Field((0.25, 0.5, 1.0, 2.0), min_length=1, max_length=16)
    """Each tile is read at one of these, among those that its slide or image can give."""
    annotated_share: _Share = 0.2
    """Of the tiles from slides, how many lie on annotations, if any slide has a file of them."""
    image_share: _Share = 0.3
    """The largest share of tiles that may come from plain images, if there are slides too."""
    per_visit: int = Field(2, ge=1, le=64)
    """Tiles that are taken from a slide each time that it is drawn. Raise it if opening slides is slow."""


class Views(Record):
    global_size: _Side = 224
    global_count: int = Field(2, ge=1, le=4)
    local_size: _Side = 96
    local_count: int = Field(4, ge=0, le=16)
    zoom: float = Field(1.2, ge=1, le=3)
    """The most that a view is enlarged or reduced. Sizes are evidence in tissue, so it is small."""
    stain: _Share = 0.8
    """How far a view may be moved towards another stain, lamp and focus."""
    teacher: Literal["same", "plain"] = "same"
    """Whether the teacher sees the student's global views, or sees them in their own colours and turned."""
    patch_sizes: tuple[Annotated[int, Field(ge=4, le=64)], ...] = Field((8, 16, 32), min_length=1, max_length=16)
    """One is drawn at each step, for the encoder, the masks and the decoder."""
    patch_weights: tuple[PositiveFloat, ...] = ()
    """How often each patch size is drawn. By default, equally."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.patch_weights and len(self.patch_weights) != len(self.patch_sizes):
            raise ValueError("give one patch weight for each patch size, or none")
        if self.global_size < 2 * max(self.patch_sizes):
            raise ValueError("a global view must be at least two patches wide")
        return self


class Losses(Record):
    """A weight of 0 switches a loss off."""

    dino: _Weight = Field(1.0, title="DINO")
    ibot: _Weight = Field(1.0, title="iBOT")
    koleo: _Weight = Field(0.1, title="KoLeo")
    mae: _Weight = Field(1.0, title="MAE")
    fourier: _Weight = 1.0
    fourier_low: _Weight = 5.0
    fourier_high: _Weight = 1.0
    fourier_cutoff: float = Field(0.25, gt=0, le=1)
    """Where low frequencies end, as a share of the highest that pixels can hold."""
    ibot_share: _Share = Field(0.5, title="iBOT share")
    """The share of the global views that are masked."""
    ibot_ratios: Annotated[tuple[_Share, _Share], AfterValidator(_ordered)] = Field((0.1, 0.5), title="iBOT ratios")
    """The least and the most of such a view's patches that are hidden."""
    ibot_visible: _Weight = Field(0.0, title="iBOT visible")
    """The weight of the patches that are not hidden, against 1 for the hidden."""
    mae_ratio: float = Field(0.75, gt=0, lt=1, title="MAE ratio")
    balancing: float = Field(0.0005, ge=0, le=0.1)
    """How fast the teacher turns from prototypes that are used more than their share."""
    student_temperature: PositiveFloat = 0.1
    teacher_temperature: tuple[PositiveFloat, PositiveFloat] = (0.04, 0.07)
    """At the start, and from three tenths of the run on."""

    @property
    def reconstructs(self) -> bool:
        return bool(self.mae or self.fourier)

    @model_validator(mode="after")
    def _something_is_learnt(self) -> Self:
        if not (self.dino or self.ibot or self.reconstructs):
            raise ValueError("switch on at least one of dino, ibot, mae and fourier")
        return self


class Network(Record):
    width: int = Field(384, ge=16, le=2048, multiple_of=16)
    """Width, depth and attention heads apply only when starting from scratch. The defaults are ViT-S."""
    depth: int = Field(12, ge=1, le=48)
    attention_heads: PositiveInt = 6
    drop_path: float = Field(0.0, ge=0, lt=1)
    head_layers: int = Field(1, ge=1, le=4)
    """Of the DINO and iBOT heads, before their prototypes."""
    head_width: int = Field(2048, ge=8, le=8192)
    bottleneck: int = Field(256, ge=4, le=1024)
    prototypes: int = Field(4096, ge=4, le=262_144)
    decoder_depth: int = Field(4, ge=1, le=12)
    decoder_width: int = Field(256, ge=32, le=1024, multiple_of=32)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.attention_heads:
            raise ValueError("the width must be a multiple of the attention heads")
        return self


class Schedule(Record):
    steps: int = Field(10_000, ge=1, le=100_000_000)
    batch_size: int = Field(128, ge=2, le=65_536)
    """Tiles in a step, over all devices."""
    at_once: int = Field(32, ge=2)
    """The most tiles that a device takes at once. The gradients of more are accumulated. Lower it to save memory."""
    base_rate: PositiveFloat = 0.0003
    """The peak learning rate at 1,024 tiles a step. It follows the square root of the batch size."""
    head_rate_factor: PositiveFloat = 2.0
    decoder_rate_factor: PositiveFloat = 20.0
    """How much faster the heads, and the decoder, learn than an encoder that was trained before."""
    layer_decay: float = Field(0.9, gt=0, le=1)
    epochs: PositiveInt = 100
    """The run is cut into this many epochs, so that warm-ups scale with the steps."""
    warmup_epochs: _Weight = 5
    head_epochs: _Weight = 2
    """For how long an encoder that was trained before stays frozen, ahead of its warm-up."""
    weight_decay: tuple[_Weight, _Weight] = (0.04, 0.2)
    """At the start and at the end."""
    teacher_momentum: tuple[_Share, _Share] = (0.992, 0.999)
    """At the start and at the end."""
    max_gradient_norm: PositiveFloat = 3.0
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """auto mixes in bfloat16 where the device has it."""
    checkpoint_seconds: _Weight = 300
    seed: int = Field(0, ge=0, lt=2**32)


class Probe(Record):
    train: str = ""
    """Labelled tiles, one folder a class, relative to the DATA folder."""
    validation: str = ""
    """Others, on which the probe is scored. By default, a part of the first."""
    times: PositiveInt = 10
    """How often it is run, and pictures are drawn."""
    most_tiles: int = Field(2400, ge=8, le=20_000)
    """The most tiles that are taken from each of the two folders."""
    patch_size: int = Field(16, ge=4, le=64)


class PretrainRecipe(Record):
    description: str = ""
    licence: str = "unstated"
    start: str = ""
    """A backbone, or "scratch". By default, the default backbone."""
    schedule: Schedule = Schedule()
    tiles: Tiles = Tiles()
    views: Views = Views()
    losses: Losses = Losses()
    network: Network = Network()
    probe: Probe = Probe()
    train: tuple[Source, ...] = Field((), max_length=1000)
    """By default, all of DATA is one source."""

    @model_validator(mode="after")
    def _dino_has_pairs(self) -> Self:
        if self.losses.dino and self.views.teacher == "same" and self.views.global_count + self.views.local_count < 2:
            raise ValueError("DINO needs two views of a tile")
        return self
