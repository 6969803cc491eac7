"""A backbone that is ready to turn tiles into embeddings."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from napari_pluto.arrays import Pixels
from napari_pluto.errors import Check
from napari_pluto.models.backbone.checkpoint import read_checkpoint
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.encoder.bfloat16 import tune_for_bfloat16
from napari_pluto.models.backbone.encoder.int8 import to_int8
from napari_pluto.models.backbone.encoder.network import build_network, fuse, pooled, set_precision
from napari_pluto.models.backbone.starting_weights import INT8_BACKBONES
from napari_pluto.models.runtime.device import tiles_at_once, to_device
from napari_pluto.models.runtime.fallback import DeviceModel, Placement, load_on_device, require_finite
from napari_pluto.progress import SILENT, Progress


class Encoder(DeviceModel):
    """Its `batch` counts tiles."""

    def __init__(self, vit: Any, settings: EmbeddingSettings) -> None:
        device = next(vit.parameters()).device
        super().__init__(device, tiles_at_once(device, vit.patch_embed.num_patches))
        self.vit, self.settings = vit, settings
        self.width: int = vit.embed_dim * len(settings.pooling.split("+"))

    def embed(self, pixels: Pixels, check: Check = lambda: None) -> NDArray[np.float32]:
        """Turn (N, S, S, 3) tiles into (N, width) embeddings. `check` is called before each batch."""
        side = self.settings.tile_size
        if pixels.shape[1:] != (side, side, 3) or pixels.dtype != np.uint8:
            raise ValueError(f"tiles must be (B, {side}, {side}, 3) uint8, not {pixels.shape} {pixels.dtype}")
        found, done = np.empty((len(pixels), self.width), np.float32), 0
        while done < len(pixels):
            check()
            some = self.run(partial(self._first_batch, pixels[done:]))
            found[done : done + len(some)] = some
            done += len(some)
        return found

    @torch.inference_mode()
    def _first_batch(self, pixels: Pixels) -> NDArray[np.float32]:
        tiles = torch.from_numpy(np.require(pixels[: self.batch], requirements=["C", "W"]))
        return require_finite(pooled(self.vit, to_device(tiles, self.device), self.settings).cpu()).numpy()


def load_encoder(settings: EmbeddingSettings, device: str = "auto", progress: Progress = SILENT) -> Encoder:
    """Load a backbone for these tiles, in the fastest precision that works on the device."""
    is_built_in = settings.backbone in INT8_BACKBONES

    def build(placement: Placement) -> Encoder:
        vit = build_network(read_checkpoint(settings.backbone, progress), settings)
        fuse(vit)
        set_precision(vit, placement.dtype)
        if placement.is_int8:
            to_int8(vit, settings)
        elif placement.dtype == torch.bfloat16 and is_built_in:
            tune_for_bfloat16(vit)
        return Encoder(vit.to(placement.device), settings)

    return load_on_device(build, device, progress, allows_int8=is_built_in)
