import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from made import tissue
from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE, EmbeddingSettings, backbone_identity
from napari_pluto.models.backbone.encoder import encoder as encoder_module
from napari_pluto.models.backbone.encoder.encoder import load_encoder
from napari_pluto.models.backbone.for_heads import open_backbone
from napari_pluto.models.backbone.starting_weights import REPOSITORY, find_backbone_file
from napari_pluto.models.backbone.vit import load_backbone
from napari_pluto.models.cards import Record
from napari_pluto.models.runtime import fallback


@pytest.fixture(scope="module")
def backbone():
    return open_backbone(DEFAULT_BACKBONE)


@pytest.fixture(scope="module")
def coarse():
    return load_encoder(EmbeddingSettings(patch_size=32), "cpu")


def plain_tokens(backbone, pixels, patch, blocks=()):
    return backbone(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, patch, blocks)[0]


def cosines(backbone, encoder, pixels):
    tokens = plain_tokens(backbone, pixels, encoder.settings.patch_size)
    plain = torch.cat([tokens.cls, tokens.patches.mean(dim=(2, 3))], dim=1)
    return torch.cosine_similarity(plain, torch.from_numpy(encoder.embed(pixels)))


def use_precision(monkeypatch, dtype):
    monkeypatch.setattr(fallback, "fastest_dtype", lambda device: dtype)
    monkeypatch.setattr(fallback, "gains_from_int8", lambda device: False)


def varied_tiles(count):
    return np.stack([np.roll(tissue(224), 37 * number, axis=number % 3) for number in range(count)])


def test_settings_that_mean_the_same_are_equal(tmp_path, monkeypatch):
    spelt_out = EmbeddingSettings(backbone=f"hf-hub:{DEFAULT_BACKBONE}", patch_size=16, stride=224, depth=12)
    assert len({spelt_out, EmbeddingSettings(), EmbeddingSettings(patch_size=None, stride=None)}) == 1
    assert EmbeddingSettings(tile_size=96).stride == 96
    named = EmbeddingSettings(backbone="vit_small_patch16_224.dino")
    assert (named.backbone, named.patch_size) == ("timm/vit_small_patch16_224.dino", None)
    monkeypatch.chdir(tmp_path)
    local = EmbeddingSettings(backbone="mine.safetensors")
    assert local.backbone == str(tmp_path / "mine.safetensors")
    assert EmbeddingSettings.model_validate_json(local.model_dump_json()) == local


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tile_size": 100}, "such as 112"),
        ({"patch_size": 0}, "patch_size"),
        ({"tile_size": 2048}, "at most 1024"),
        ({"stride": 225}, "skip tissue"),
        ({"depth": 13}, "12 blocks"),
        ({"tile_mpp": float("nan")}, "tile_mpp"),
        ({"backbone": ""}, "backbone"),
    ],
)
def test_impossible_settings_are_refused_in_a_line(fields, words):
    class Holder(Record):
        embedding: EmbeddingSettings

    with pytest.raises(ModelError, match=rf"^[^\n]*{words}[^\n]*$"):
        EmbeddingSettings(**fields)
    with pytest.raises(ValueError, match="embedding"):
        Holder.model_validate_json(json.dumps({"embedding": fields}))


def test_settings_and_identities_need_no_torch():
    code = (
        "import sys; from napari_pluto.models.backbone.embedding_settings import *; "
        "backbone_identity(sys.argv[1]); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, find_backbone_file()]).returncode == 0


def test_the_default_backbone_starts_from_the_pinned_weights(tmp_path, monkeypatch):
    assert backbone_identity(REPOSITORY) == load_backbone().record.fingerprint
    weights = load_file(find_backbone_file())
    save_file(weights | {"layernorm.bias": weights["layernorm.bias"] + 1}, tmp_path / "other.safetensors")
    monkeypatch.setenv("PLUTO_BACKBONE", str(tmp_path / "other.safetensors"))
    with pytest.raises(ModelError, match="other weights"):
        load_encoder(EmbeddingSettings())


def test_depth_and_the_central_mean_match_the_plain_tokens(backbone, monkeypatch):
    use_precision(monkeypatch, torch.float32)
    settings = EmbeddingSettings(tile_size=48, patch_size=8, stride=24, depth=3, pooling="class+mean+centre")
    pixels = tissue(48)[None]
    tokens = plain_tokens(backbone, pixels, 8, (3,))
    by_pixel = tokens.patches.repeat_interleave(8, 2).repeat_interleave(8, 3)
    expected = torch.cat([tokens.cls, by_pixel.mean((2, 3)), by_pixel[..., 12:36, 12:36].mean((2, 3))], dim=1)
    np.testing.assert_allclose(load_encoder(settings, "cpu").embed(pixels), expected, atol=2e-3)


@pytest.mark.parametrize(("patch", "side"), [(8, 96), (16, 224), (32, 224)])
def test_real_tiles_agree_with_plain_float32(backbone, coarse, data, patch, side):
    folders = ("tiles/pcam/train/tumour", "ihc/bcdata/valid/images", "regions/bcss/images")
    pictures = [Image.open(min((data / folder).iterdir())).convert("RGB") for folder in folders]
    tiles = [np.asarray(each.resize((side, side), box=(0, 0, *[min(448, *each.size)] * 2))) for each in pictures]
    glass = np.random.default_rng(0).integers(240, 244, tiles[0].shape)
    pixels = np.stack([*tiles, 255 * (tiles[2] / 255) ** 3, glass]).astype(np.uint8)
    encoder = coarse if patch == 32 else load_encoder(EmbeddingSettings(patch_size=patch, tile_size=side), "cpu")
    assert encoder.placement.precision != "float32" or not torch.cpu.get_capabilities().get("avx2")
    assert cosines(backbone, encoder, pixels).min() > 0.99


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_half_precision_agrees_with_plain_float32(backbone, monkeypatch, device):
    if device == "cpu":
        use_precision(monkeypatch, torch.bfloat16)
    elif not getattr(torch, device).is_available():
        pytest.skip(f"there is no {device} device")
    encoder = load_encoder(EmbeddingSettings(patch_size=32), device)
    assert encoder.placement.precision.endswith("float16")
    assert cosines(backbone, encoder, varied_tiles(1)).min() > 0.99


def test_an_embedding_does_not_depend_on_its_batch_or_lane(coarse):
    pixels = varied_tiles(5)
    pixels[1], pixels[3] = 0, 255
    together = coarse.embed(pixels)
    with ThreadPoolExecutor(2) as pool:
        alone = np.concatenate(list(pool.map(coarse.embed, pixels[:, None])))
    # Some CPUs sum in another order for another batch, and eight bits then round otherwise.
    assert torch.cosine_similarity(torch.from_numpy(alone), torch.from_numpy(together)).min() > 0.995
    assert coarse.embed(pixels[:0]).shape == (0, 768)


def test_the_batch_shrinks_when_memory_runs_out(coarse, monkeypatch):
    pixels, pooled, room = varied_tiles(5), encoder_module.pooled, 3
    expected = coarse.embed(pixels)

    def cramped(vit, tiles, settings):
        if len(tiles) > room:
            raise torch.OutOfMemoryError
        return pooled(vit, tiles, settings)

    monkeypatch.setattr(encoder_module, "pooled", cramped)
    monkeypatch.setattr(coarse, "batch", coarse.batch)
    assert torch.cosine_similarity(torch.from_numpy(coarse.embed(pixels)), torch.from_numpy(expected)).min() > 0.995
    assert coarse.batch <= 3
    room = 0
    with pytest.raises(ModelError, match="run out of memory"):
        coarse.embed(pixels)
