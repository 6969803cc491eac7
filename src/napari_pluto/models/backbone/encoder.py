"""A backbone that is ready to turn tiles into embeddings."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_pluto.arrays import Pixels
from napari_pluto.errors import Check, ModelError
from napari_pluto.models.backbone.checkpoint import read_checkpoint
from napari_pluto.models.backbone.embedding_settings import EmbeddingSettings
from napari_pluto.models.backbone.encoder_bfloat16 import tune_for_bfloat16
from napari_pluto.models.backbone.encoder_int8 import to_int8
from napari_pluto.models.backbone.encoder_network import build_network, fuse, pooled, set_precision
from napari_pluto.models.backbone.starting_weights import INT8_BACKBONES
from napari_pluto.models.runtime.device import (
    Lanes,
    choose_device,
    fastest_dtype,
    gains_from_int8,
    is_out_of_memory,
    lanes_for,
    out_of_memory,
    reporting_out_of_memory,
    tiles_at_once,
    to_device,
)
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import option


class Encoder:
    def __init__(self, vit: Any, settings: EmbeddingSettings, precision: str) -> None:
        self.vit, self.settings, self.precision = vit, settings, precision
        self.device: torch.device = next(vit.parameters()).device
        self.width: int = vit.embed_dim * len(settings.pooling.split("+"))
        self._full_batch = tiles_at_once(self.device, vit.patch_embed.num_patches)
        self.batch = self._full_batch
        """How many tiles go through the network at once."""
        self._one_at_a_time = threading.Lock()

    def lanes(self, most: int) -> AbstractContextManager[Lanes]:
        return lanes_for(self.device, most)

    def embed(self, pixels: Pixels, check: Check = lambda: None) -> NDArray[np.float32]:
        """Any number of (S, S, 3) tiles, to `width` numbers each. `check` is called before each batch."""
        side = self.settings.tile_size
        if pixels.shape[1:] != (side, side, 3) or pixels.dtype != np.uint8:
            raise ValueError(f"tiles must be (B, {side}, {side}, 3) uint8, not {pixels.shape} {pixels.dtype}")
        found, done = np.empty((len(pixels), self.width), np.float32), 0
        while done < len(pixels):
            batch = self.batch
            try:
                # Once memory has run out, the lanes also take turns.
                with nullcontext() if batch == self._full_batch else self._one_at_a_time:
                    found[done : done + batch] = self._forward(pixels[done : done + batch], check).cpu().numpy()
                done += batch
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if batch == 1:
                    raise out_of_memory(self.device) from error
                # Lanes that fail together halve it once.
                self.batch = min(self.batch, batch // 2)
        if not np.isfinite(found).all():
            raise ModelError(f"{self.settings.backbone} overflows in {self.precision}. Give {option('device', 'cpu')}.")
        return found

    @torch.inference_mode()
    def _forward(self, pixels: Pixels, check: Check) -> Tensor:
        check()
        tiles = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))
        return pooled(self.vit, to_device(tiles, self.device), self.settings)


def load_encoder(settings: EmbeddingSettings, device: str = "auto", progress: Progress = SILENT) -> Encoder:
    """Load a backbone for these tiles, in the device's fastest precision."""
    chosen = choose_device(device)
    vit = build_network(read_checkpoint(settings.backbone, progress), settings)
    fuse(vit)
    if gains_from_int8(chosen) and settings.backbone in INT8_BACKBONES:
        to_int8(vit, settings)
        return Encoder(vit, settings, "int8")
    dtype = fastest_dtype(chosen)
    set_precision(vit, dtype)
    if dtype == torch.bfloat16 and settings.backbone in INT8_BACKBONES:
        tune_for_bfloat16(vit)
    with reporting_out_of_memory(chosen):
        return Encoder(vit.to(chosen), settings, str(dtype).removeprefix("torch."))
