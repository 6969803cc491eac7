import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from made import discs, tissue
from napari_pluto import PlutoError
from napari_pluto.models.backbone import load_backbone, resize_patch_kernel
from napari_pluto.models.backbone_file import find_backbone_file
from napari_pluto.models.cards import CARD_KEY, WatershedSettings, find_head, read_card
from napari_pluto.models.head_file import load_head
from napari_pluto.models.segmenter import Segmenter, load_segmenter
from napari_pluto.models.watershed import find_instances
from pluto_training.hover_targets import hover_targets
from pluto_training.metrics import instance_scores


@pytest.fixture(scope="module")
def backbone():
    return load_backbone()


def batch(side):
    return torch.from_numpy(tissue(side)).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("patch", [8, 14, 16, 32])
def test_any_patch_size_gives_tokens_from_any_depth(backbone, patch):
    early, last = backbone(batch(224)[..., : 4 * patch, :], patch, blocks=(3, 12))
    assert early.cls.shape == last.cls.shape == (1, 384)
    assert early.patches.shape == last.patches.shape == (1, 384, 4, 224 // patch)
    assert not torch.allclose(early.cls, last.cls, atol=0.1)


def test_the_native_size_matches_timms_own_forward_pass(backbone):
    pixels = functional.interpolate(batch(259), scale_factor=2)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = backbone.vit.forward_features((pixels - mean) / deviation)
    (tokens,) = backbone(pixels, 14)
    assert torch.allclose(tokens.cls, expected[:, 0], atol=0.01)
    assert torch.allclose(tokens.patches[0, :, 1, 2], expected[0, 1 + 37 + 2], atol=0.01)


@pytest.mark.parametrize("patch", [16, 32])
def test_an_enlarged_patch_keeps_its_token(backbone, patch):
    kernel, small = backbone.vit.patch_embed.proj.weight, batch(14)
    large = functional.interpolate(small, size=patch, mode="bilinear")
    resized = resize_patch_kernel(kernel, patch)
    assert torch.allclose(functional.conv2d(large, resized), functional.conv2d(small, kernel), atol=1e-4)


def test_a_head_takes_a_half_size_copy_of_its_backbone_and_no_other(tmp_path):
    weights = {name: tensor.half() for name, tensor in load_file(find_backbone_file()).items()}
    save_file(weights, tmp_path / "half.safetensors")
    assert load_head(find_head("nuclei"), load_backbone(tmp_path / "half.safetensors"))[1].kind == "nuclei"
    weights["layernorm.bias"] += 0.1
    save_file(weights, tmp_path / "other.safetensors")
    with pytest.raises(PlutoError, match="only on the backbone it was trained on"):
        load_head(find_head("nuclei"), load_backbone(tmp_path / "other.safetensors"))


@pytest.mark.parametrize("fault", ["cut", "no card", "newer", "missing", "nan", "changed"])
def test_a_damaged_head_is_named(tmp_path, backbone, fault):
    shipped, path = find_head("nuclei"), tmp_path / "bad.safetensors"
    weights, card = load_file(shipped), read_card(shipped).model_dump_json()
    if fault == "newer":
        card = card.replace('"format_version":1', '"format_version":2')
    elif fault == "missing":
        del weights["to_maps.bias"]
    elif fault == "nan":
        weights["to_maps.bias"] = weights["to_maps.bias"] * torch.nan
    save_file(weights, path, None if fault == "no card" else {CARD_KEY: card})
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:-1000])
    elif fault == "changed":
        content = bytearray(shipped.read_bytes())
        content[-1000] ^= 1
        path.write_bytes(content)
    with pytest.raises(PlutoError, match=r"^bad\.safetensors [^\n]*$"):
        load_head(path, backbone)


def test_the_shipped_head_is_small_and_says_what_it_is():
    card = read_card(find_head("nuclei"))
    assert find_head("nuclei").stat().st_size < 10e6
    assert (card.patch_size, card.backbone.id) == (16, "facebook/dinov2-small")
    assert {data.name for data in card.training_data} == {"CoNSeP", "TNBC", "NuInsSeg", "BRCA-M2C"}


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_each_devices_fast_path_agrees_with_plain_float32(backbone, device):
    if device != "cpu" and not getattr(torch, device).is_available():
        pytest.skip(f"there is no {device} device")
    plain = Segmenter(backbone, *load_head(find_head("nuclei"), backbone)).instances(tissue(300))
    fast = load_segmenter(find_head("nuclei"), device).instances(tissue(300))
    assert len(np.unique(plain)) > 50
    assert instance_scores(plain, fast)["pq"] > 0.9


def test_true_maps_decode_to_the_nuclei_that_they_came_from():
    _, instances = discs([(20, 20), (31, 20), (25, 30), (50, 50)], (64, 64), radius=7)
    found = find_instances(torch.from_numpy(hover_targets(instances)), WatershedSettings(), mpp=0.5)
    assert instance_scores(instances, found[::2, ::2])["pq"] > 0.9
