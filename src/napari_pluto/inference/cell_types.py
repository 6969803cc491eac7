"""Typing a slide's stored nuclei, several tiles at a time. torch is imported only when a nucleus lacks its features."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.errors import Check, ModelError
from napari_pluto.geometry import Box
from napari_pluto.inference.jobs import in_turn, require_detail
from napari_pluto.inference.lanes import in_lanes
from napari_pluto.inference.types_heads import typing_of
from napari_pluto.models.backbone_file import OnDownload
from napari_pluto.models.cards import BackboneRecord
from napari_pluto.models.huge_pages import use_huge_pages
from napari_pluto.models.types_head import TokenSettings, TypesHead, load_types_head
from napari_pluto.results.nucleus_facts import Keys, Source, keys_of, tiles_in
from napari_pluto.results.objects import Objects
from napari_pluto.results.segmentation import Segmentation
from napari_pluto.results.stored_types import Features, StoredFeatures, Typing, keep_typing, last_typing, stored_types
from napari_pluto.results.summaries import Tile
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import snapped

if TYPE_CHECKING:
    from napari_pluto.models.nucleus_tokens import TokenReader


def type_nuclei(
    slide: Slide,
    source: Source,
    head: Path,
    region: shapely.Geometry | None = None,
    device: str = "auto",
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    check: Check = lambda: None,
    on_download: OnDownload | None = None,
) -> Typing:
    """Store the features of the nuclei that have none, and give what `stored_types` needs to read their types.

    `on_progress` is told tiles. `check` is called several times a second, from other threads. Both may raise to stop.
    """
    loaded = load_types_head(head)
    require_detail(slide, loaded.card.tokens.mpp, "cell types need")
    typing = typing_of(loaded, head.stem)
    stored = StoredFeatures(source, typing)
    last = last_typing(source)
    if last is None or (last.head, last.head_sha256) != (typing.head, typing.head_sha256):  # Or it may hold clicks.
        keep_typing(source, typing)
    stored.folder.mkdir(exist_ok=True)
    with in_turn(stored.folder, lambda: on_progress(0, 0)):
        tiles = stored.lacking(region, check) if stored.exists() else tiles_in(source, region)
        if not tiles:
            return typing
        on_progress(0, len(tiles))
        reader = warm_reader(loaded, device, on_download)

        def work(task: tuple[Tile, Objects], check: Check) -> tuple[Tile, Keys, Features]:
            tile, objects = task
            return tile, keys_of(objects), loaded.features(_tokens(slide, reader, objects.centres, check))

        tasks = ((tile, stored.missing(tile, region)) for tile in tiles)
        with reader.lanes(len(tiles)) as lanes, closing(in_lanes(work, tasks, lanes.pool, lanes.count, check)) as found:
            for done, (tile, keys, features) in enumerate(found, start=1):
                if len(keys):
                    stored.put(tile, keys, features)
                on_progress(done, len(tiles))
    return typing


def with_types(
    slide: Slide, found: Segmentation, head: Path, device: str, on_progress: Callable[[int, int], None]
) -> Segmentation:
    typing = type_nuclei(slide, found.source, head, found.region, device, on_progress)
    return replace(found, types=stored_types(found.source, typing))


def warm_reader(head: TypesHead, device: str, on_download: OnDownload | None = None) -> "TokenReader":
    """The last backbone that was used stays loaded."""
    reader = _load(head.card.tokens, head.card.backbone, device, on_download)
    if head.weights["project"].shape[1] != reader.width:
        raise ModelError("The cell-types head is damaged: its weights do not match its backbone. Train it again.")
    return reader


@lru_cache(maxsize=1)
def _load(
    settings: TokenSettings, record: BackboneRecord, device: str, on_download: OnDownload | None
) -> "TokenReader":
    use_huge_pages()
    from napari_pluto.models.nucleus_tokens import load_token_reader

    return load_token_reader(settings, record, device, on_download)


def _tokens(slide: Slide, reader: "TokenReader", centres: Floats, check: Check) -> Floats:
    scale = snapped(reader.settings.mpp / slide.require_mpp())
    width, height = (max(1, int(side / scale)) for side in (slide.width, slide.height))

    def read(left: int, top: int, right: int, bottom: int) -> Pixels:
        return slide.read_resized(Box(left, top, right, bottom).scaled(scale, scale), right - left, bottom - top)

    return reader.read(read, (width, height), np.divide(centres, scale), check)
