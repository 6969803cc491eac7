"""What decides a tile's embedding. Free of torch, for the panel's sake."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from napari_pluto.errors import ModelError, one_line
from napari_pluto.models.backbone.files import canonical_name, find_files
from napari_pluto.models.backbone.starting_weights import BUILT_IN, FINGERPRINT, REPOSITORY, TISSUE
from napari_pluto.models.cards import Record

DEFAULT_BACKBONE = TISSUE
MAX_GRID = 64
"""The most patches along a tile's side. Attention's cost grows with the fourth power of that number."""
_DEFAULT_TILE, _DEFAULT_PATCH, _DEFAULT_DEPTH = 224, 16, 12

Pooling = Literal["class+mean", "class", "class+mean+centre"]


class SettingsError(ModelError, ValueError):
    """It is also a ValueError, so that pydantic reports it as a fault of the card or file that holds the settings."""


class EmbeddingSettings(Record):
    """Settings that mean the same are equal, so they can key a store."""

    backbone: str = Field(DEFAULT_BACKBONE, min_length=1, max_length=4096)
    """A hub id, a timm name, or a file or folder."""
    patch_size: int | None = Field(None, ge=4, le=64)
    """None means the backbone's own patch size, or 16 for a built-in backbone."""
    tile_size: int = Field(_DEFAULT_TILE, ge=16, le=2048)
    tile_mpp: float = Field(0.5, ge=0.05, le=100)
    stride: int = Field(_DEFAULT_TILE, ge=1)
    """Pixels at `tile_mpp` from one tile to the next. Left out or None, it is `tile_size`."""
    pooling: Pooling = "class+mean"
    """The class token, the mean patch token, and the mean of those in the central `stride` square."""
    depth: int | None = Field(None, ge=1)
    """The block to stop after. None is the last."""

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**_resolved(fields))
        except ValidationError as error:
            raise SettingsError(one_line(error)) from error

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.stride > self.tile_size:
            raise ValueError(f"A stride of {self.stride} px would skip tissue. Give at most {self.tile_size}.")
        if self.patch_size:
            self.grid(self.patch_size)
        if self.backbone in BUILT_IN:
            self.blocks(_DEFAULT_DEPTH)
        return self

    @property
    def names_backbone(self) -> bool:
        """Whether the backbone was given. If it was not, training takes that of the head which it starts from."""
        return "backbone" in self.model_fields_set

    def suits(self, backbone: str) -> bool:
        """Whether the patch size and depth carry over to that backbone."""
        return backbone == self.backbone or {backbone, self.backbone} <= set(BUILT_IN)

    def grid(self, patch_size: int) -> int:
        """How many patches lie along a tile's side."""
        count, over = divmod(self.tile_size, patch_size)
        if over:
            raise SettingsError(
                f"Tiles of {self.tile_size} px cannot be cut into patches of {patch_size}. "
                f"Give another patch size, or a tile size such as {(count + 1) * patch_size}."
            )
        if count > MAX_GRID:
            raise SettingsError(
                f"Tiles of {self.tile_size} px hold too many patches of {patch_size}. "
                f"Give a larger patch size, or a tile size of at most {MAX_GRID * patch_size}."
            )
        return count

    def blocks(self, available: int) -> int:
        """How many of a backbone's blocks to run."""
        if self.depth and self.depth > available:
            raise SettingsError(f"{self.backbone} has {available} blocks, not {self.depth}. Give a smaller depth.")
        return self.depth or available


def _resolved(given: dict[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in given.items() if value is not None}
    fields.setdefault("stride", fields.get("tile_size", _DEFAULT_TILE))
    if isinstance(backbone := fields.get("backbone"), str | Path):
        fields["backbone"] = canonical_name(str(backbone))
    if fields.get("backbone", DEFAULT_BACKBONE) in BUILT_IN:
        fields.setdefault("patch_size", _DEFAULT_PATCH)
        if fields.get("depth") == _DEFAULT_DEPTH:
            del fields["depth"]
    return fields


def backbone_identity(backbone: str) -> str:
    """A hash that identifies a backbone's weights. One that is not built in may have to be downloaded first."""
    return FINGERPRINT if canonical_name(backbone) == REPOSITORY else find_files(backbone).identity()
