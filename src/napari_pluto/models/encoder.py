"""A backbone that is ready to turn tiles into embeddings."""

from contextlib import AbstractContextManager

import numpy as np
import torch
from numpy.typing import NDArray

from napari_pluto.arrays import Pixels
from napari_pluto.errors import Check
from napari_pluto.models.backbone import Backbone, load_backbone
from napari_pluto.models.backbone_file import OnDownload
from napari_pluto.models.device import Lanes, choose_device, lanes_for
from napari_pluto.models.embedding_settings import EmbeddingSettings, backbone_identity


class Encoder:
    def __init__(self, backbone: Backbone, settings: EmbeddingSettings, device: torch.device) -> None:
        self.backbone, self.settings, self.device = backbone, settings, device
        self.width = backbone.width * len(settings.pooling.split("+"))
        self.batch = 8

    def lanes(self, most: int) -> AbstractContextManager[Lanes]:
        return lanes_for(self.device, most)

    @torch.inference_mode()
    def embed(self, pixels: Pixels, check: Check = lambda: None) -> NDArray[np.float32]:
        """(B, S, S, 3) tiles to (B, width) embeddings."""
        found = np.empty((len(pixels), self.width), np.float32)
        patch, side = self.settings.patch_size or 16, self.settings.tile_size
        edges = (torch.arange(0, side + 1, patch) - side / 2).clamp(-self.settings.stride / 2, self.settings.stride / 2)
        shares = (edges.diff() / self.settings.stride).to(self.device)
        for start in range(0, len(pixels), self.batch):
            check()
            batch = torch.tensor(pixels[start : start + self.batch]).to(self.device).permute(0, 3, 1, 2) / 255
            (tokens,) = self.backbone(batch, patch)
            parts = [tokens.cls, tokens.patches.mean(dim=(2, 3)), tokens.patches @ shares @ shares]
            found[start : start + self.batch] = torch.cat(parts, dim=1)[:, : self.width].cpu().numpy()
        return found


def load_encoder(settings: EmbeddingSettings, device: str = "auto", on_download: OnDownload | None = None) -> Encoder:
    backbone_identity(settings.backbone)
    chosen, backbone = choose_device(device), load_backbone(on_download=on_download)
    backbone.fuse(settings.blocks(backbone.depth))
    return Encoder(backbone.to(chosen), settings, chosen)
