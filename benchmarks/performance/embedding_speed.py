"""Tiles a second: from a slide file to stored embeddings beside a plain timm loop, and ViT-S beside B, L and H.

PLUTO_DATA=... .venv/bin/python benchmarks/performance/embedding_speed.py [DEVICE]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from napari_pluto.models.runtime.start_up import use_huge_pages

use_huge_pages()  # The plain loops get them too.

# ruff: noqa: E402
import numpy as np
import timm
import torch
from large_slides import build_slide
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import resample_abs_pos_embed, resample_patch_embed

import napari_pluto as pluto
from napari_pluto.analysis.embed.api import embed
from napari_pluto.analysis.embed.encoding import warm_encoder
from napari_pluto.geometry import Box
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE, EmbeddingSettings
from napari_pluto.models.backbone.for_heads import open_backbone
from napari_pluto.models.runtime.device import choose_device

DEVICE = choose_device(sys.argv[1] if sys.argv[1:] else "auto")
SCALE = 1 if DEVICE.type == "cpu" else 16
TILE, TILE_PX = 224, 448
TILES = {8: 100, 16: 484, 32: 1600}
"""For each patch size, enough for about as long a job."""
PLAIN_SHARE = 8
"""The plain loop takes one in so many of those tiles."""
SIZES = {"S": (384, 12, 6, 32), "B": (768, 12, 12, 16), "L": (1024, 24, 16, 4), "H": (1280, 32, 16, 4)}
"""Width, depth, heads, and the tiles to time."""


def timed(work: Callable[[], object]) -> tuple[object, float]:
    began = time.perf_counter()
    result = work()
    getattr(torch, DEVICE.type).synchronize()
    return result, time.perf_counter() - began


def plain_vit(patch: int) -> torch.nn.Module:
    """Resized once beforehand, by timm's own functions."""
    weights = open_backbone(DEFAULT_BACKBONE).vit.state_dict()
    kernel = weights["patch_embed.proj.weight"]
    weights["patch_embed.proj.weight"] = resample_patch_embed(kernel, [patch, patch], interpolation="bilinear")
    weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], [TILE // patch] * 2)
    vit = timm.create_model("vit_small_patch14_dinov2", img_size=TILE, patch_size=patch)
    vit.load_state_dict(weights)
    return vit.eval().to(DEVICE)


def plain_loop(vit: torch.nn.Module, tiles: np.ndarray, batch: int) -> torch.Tensor:
    mean, deviation = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD], device=DEVICE)
    found = []
    for pixels in torch.from_numpy(tiles).split(batch):
        tokens = vit.forward_features(((pixels.to(DEVICE) / 255 - mean) / deviation).permute(0, 3, 1, 2))
        found.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).cpu())
    return torch.cat(found)


def compare(folder: Path, patch: int) -> float:
    """Our rate includes finding the tissue, reading and storing. The plain loop's tiles are in memory already."""
    side = round((TILES[patch] * SCALE) ** 0.5) * TILE_PX
    path, settings = build_slide(folder / f"{patch}.tif", side), EmbeddingSettings(patch_size=patch)
    encoder, loading = timed(lambda: warm_encoder(settings, str(DEVICE)))
    encoder.embed(np.zeros((encoder.batch, TILE, TILE, 3), np.uint8))
    stored, seconds = timed(lambda: embed(path, settings, out=folder / f"out{patch}", device=str(DEVICE)))
    ours = len(stored) / seconds

    slide, rows, vit = pluto.open_slide(path), np.arange(0, len(stored), PLAIN_SHARE), plain_vit(patch)
    boxes = [Box(x, y, x + TILE_PX, y + TILE_PX) for x, y in stored.tiles.corners[rows]]
    tiles = np.stack([slide.read_resized(box, TILE, TILE) for box in boxes])
    plain_loop(vit, tiles[:2], 2)
    runs = [timed(lambda batch=batch: plain_loop(vit, tiles, batch * SCALE)) for batch in (4, 16)]
    expected, seconds = min(runs, key=lambda run: run[1])
    plain, cosines = len(tiles) / seconds, torch.cosine_similarity(expected, torch.from_numpy(stored.take(rows)))
    print(
        f"Patch {patch}, {encoder.placement.precision}, {len(stored)} tiles from the file: {ours:.1f} tiles/s; "
        f"plain float32 {plain:.1f}; {ours / plain:.2f}×; cosine {cosines.mean():.4f}, "
        f"at worst {cosines.min():.4f}; loaded in {loading:.1f} s"
    )
    return ours


def size_rate(width: int, depth: int, heads: int, count: int) -> float:
    """As in the paper, at patch 16 with no optimisation. The weights are random, which costs the same."""
    with torch.device("meta"):
        vit = timm.create_model("vit_base_patch16_224", embed_dim=width, depth=depth, num_heads=heads, num_classes=0)
    for parameter in vit.to_empty(device=DEVICE).eval().parameters():
        parameter.uniform_(-0.03, 0.03)
    tiles = np.random.default_rng(0).integers(0, 256, (count * SCALE, TILE, TILE, 3), np.uint8)
    plain_loop(vit, tiles[:1], 1)
    return len(tiles) / timed(lambda: plain_loop(vit, tiles, 4 * SCALE))[1]


@torch.no_grad()
def main() -> None:
    print(f"{DEVICE}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        ours = {patch: compare(Path(folder), patch) for patch in TILES}
    print(f"Patch 32 is {ours[32] / ours[16]:.2f}× as fast as 16, and 16 is {ours[16] / ours[8]:.2f}× as fast as 8")
    rates = {name: size_rate(*shape) for name, shape in SIZES.items()}
    for name, rate in rates.items():
        print(f"ViT-{name}, plain float32: {rate:.2f} tiles/s; ViT-S is {rates['S'] / rate:.1f}× as fast")


if __name__ == "__main__":
    main()
