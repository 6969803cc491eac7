"""The settings that jobs on tile embeddings share."""

from typing import Any

from pydantic import Field

from napari_pluto.models.backbone.files import canonical_name
from pluto_training.jobs.kind import JobSettings

TILING = ("patch_size", "tile_size", "tile_mpp")


class EmbeddingJobSettings(JobSettings):
    mpp: float | None = Field(None, ge=0.05, le=100, title="Microns per pixel")
    """The data's own resolution. Give it only if the data does not record it, or records it wrongly."""
    backbone: str | None = None
    """A hub id, a timm name or a file. By default dinov2-small-tissue, or that of the head to start from."""
    patch_size: int | None = Field(None, ge=4, le=64)
    """Smaller patches see more detail, and are slower."""
    tile_size: int | None = Field(None, ge=16, le=2048)
    """A tile's side in pixels."""
    tile_mpp: float | None = Field(None, ge=0.05, le=100, title="Tile microns per pixel")
    """The resolution at which tiles are read."""

    @property
    def embedding(self) -> dict[str, Any]:
        """The fields of `EmbeddingSettings` that were given, which override a recipe's."""
        backbone = {"backbone": canonical_name(self.backbone)} if self.backbone else {}
        return self.model_dump(include={*TILING}, exclude_none=True) | backbone
