"""What the viewer and its model process say to each other, as one line of JSON each."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from napari_pluto.models.embedding_settings import EmbeddingSettings


class SegmentRequest(BaseModel):
    slide: Path
    mpp: float
    root: Path
    region_wkb: str | None = None
    view_wkb: str | None = None
    start: tuple[float, float] | None = None


class EmbedRequest(BaseModel):
    slide: Path
    mpp: float
    root: Path
    settings: EmbeddingSettings
    region_wkb: str | None = None
    """Only the tissue within it."""


class MeasureRequest(BaseModel):
    slide: Path
    mpp: float
    root: Path
    store: Path | None
    """The folder of the nuclei, or None for the user's own alone."""
    region_wkb: str | None = None
    types_head: Path | None = None
    """If given, the nuclei are typed too."""


class Request(BaseModel):
    """A new request cancels the one before it. With no work in it, it only loads the head, if one is named."""

    job: int
    head: Path | None = None
    device: str = "auto"
    quality: str = "balanced"
    segment: SegmentRequest | None = None
    embed: EmbedRequest | None = None
    measure: MeasureRequest | None = None


class Report(BaseModel):
    job: int
    kind: Literal[
        "download", "tissue", "waiting", "loading", "started", "tile", "measuring", "typing", "finished", "failed"
    ]
    done: int = 0
    total: int = 0
    tile: tuple[int, int] | None = None
    text: str = ""
    """The store's folder when `started`; the cause when `failed`; any warning when `finished`."""
