import hashlib
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from scipy import ndimage
from skimage.morphology import h_maxima
from skimage.segmentation import watershed
from torch.nn import functional

from made import discs, tissue
from napari_pluto import PlutoError
from napari_pluto.kinds import HEAD_KINDS
from napari_pluto.models.backbone.for_heads import backbone_of
from napari_pluto.models.backbone.starting_weights import find_backbone_file
from napari_pluto.models.backbone.vit import load_backbone, resize_patch_kernel
from napari_pluto.models.cards import CARD_KEY, file_digest, find_head, list_heads, read_any_card
from napari_pluto.models.instances.card import WatershedSettings, read_card
from napari_pluto.models.instances.head_file import load_head
from napari_pluto.models.instances.segmenter import Segmenter, load_segmenter
from napari_pluto.models.instances.watershed import find_instances
from napari_pluto.models.runtime.quality import ACCURATE, BALANCED
from pluto_training.instances.objectives.hover.targets import hover_targets
from pluto_training.instances.scoring.metrics import instance_scores


@pytest.fixture(scope="module")
def backbone():
    return load_backbone()


@pytest.fixture(scope="module")
def own_backbone():
    return backbone_of(read_card(find_head("nuclei")).backbone)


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
    head = Path(__file__).parents[1] / "released/stored/trained/old-nuclei.safetensors"  # It is on those weights.
    assert load_head(head, load_backbone(tmp_path / "half.safetensors"))[1].kind == "nuclei"
    weights["layernorm.bias"] += 0.1
    save_file(weights, tmp_path / "other.safetensors")
    with pytest.raises(PlutoError, match="only on the backbone it was trained on"):
        load_head(head, load_backbone(tmp_path / "other.safetensors"))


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
    assert (card.patch_size, card.backbone.id) == (16, "dinov2-small-tissue")
    assert [data.name for data in card.training_data] == ["CoNSeP", "TNBC", "NuInsSeg", "BRCA-M2C"]


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_each_devices_fast_path_agrees_with_plain_float32(own_backbone, device):
    if device != "cpu" and not getattr(torch, device).is_available():
        pytest.skip(f"there is no {device} device")
    plain = Segmenter(own_backbone, *load_head(find_head("nuclei"), own_backbone)).instances(tissue(300))
    fast = load_segmenter(find_head("nuclei"), device).instances(tissue(300))
    assert len(np.unique(plain)) > 50
    assert instance_scores(plain, fast)["pq"] > (0.9 if device == "cpu" else 0.95)


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_each_cpu_precision_agrees_with_plain_float32(monkeypatch, precision):
    if precision == "int8" and not torch.cpu.get_capabilities().get("avx2"):
        pytest.skip("the eight-bit kernels need AVX2")
    dtype = torch.float32 if precision == "int8" else torch.bfloat16
    monkeypatch.setattr("napari_pluto.models.runtime.fallback.fastest_dtype", lambda device: dtype)
    monkeypatch.setattr("napari_pluto.models.runtime.fallback.gains_from_int8", lambda device: precision == "int8")
    # Darker than most tissue, and in a hue that the ranges were not measured on.
    pixels = (255 * (tissue(192)[..., [2, 0, 1]] / 255) ** 1.5).astype(np.uint8)
    backbone = backbone_of(read_card(head := find_head("nuclei")).backbone)
    plain, fast = Segmenter(backbone, *load_head(head, backbone)), load_segmenter(head, "cpu")
    assert 0 < (plain.maps(pixels) - fast.maps(pixels))[0].abs().mean() < 0.01
    # In that hue `nuclei` falls short of this in eight bits: see its weaknesses in docs/models/heads.md.
    for picture in [tissue(192)] if precision == "int8" else [tissue(192), pixels]:
        assert instance_scores(plain.instances(picture), fast.instances(picture))["pq"] > 0.9


def test_flipped_maps_are_turned_back_before_they_are_averaged(own_backbone):
    head, card = load_head(find_head("nuclei"), own_backbone)
    once, averaged = (Segmenter(own_backbone, head, card, each).maps(tissue(96)) for each in (BALANCED, ACCURATE))
    nuclear = once[0] > 0.5
    for channel in range(4):
        assert 0.8 < np.corrcoef(once[channel][nuclear], averaged[channel][nuclear])[0, 1] < 1


def test_the_batch_shrinks_when_memory_runs_out(own_backbone, monkeypatch):
    segmenter = Segmenter(own_backbone, *load_head(find_head("nuclei"), own_backbone))
    expected, forward, room = segmenter.instances(tissue(200)), own_backbone.forward, 5

    def cramped(pixels, *arguments):
        if len(pixels) > room:
            raise torch.OutOfMemoryError
        return forward(pixels, *arguments)

    monkeypatch.setattr(own_backbone, "forward", cramped)
    assert instance_scores(expected, segmenter.instances(tissue(200)))["pq"] > 0.99
    assert segmenter.batch == 4
    room = 0
    with pytest.raises(PlutoError, match="run out of memory"):
        segmenter.instances(tissue(200))


@given(st.integers(0, 1000))
@settings(max_examples=15)
def test_climbing_finds_the_nuclei_of_a_flooded_watershed(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(90, 110)), 3)
    depth = (0.3 + 0.25 * noise / noise.std()).astype(np.float32)
    inside, chosen = depth > 0.25, WatershedSettings(min_area_um2=0, prominence=0.1)
    height = np.where(inside, depth, -1)
    peaks = h_maxima(height, chosen.prominence) & (height > chosen.peak)
    expected = watershed(-height, ndimage.label(peaks, np.ones((3, 3)))[0], connectivity=2, mask=inside)
    maps = torch.from_numpy(np.stack([inside, 0 * depth, 0 * depth, depth])).float()
    scores = instance_scores(expected.repeat(2, 0).repeat(2, 1), find_instances(maps, chosen, mpp=0.5))
    assert scores["f1"] == 1
    assert scores["pq"] > 0.9


@pytest.mark.parametrize(("level", "count"), [(0, 0), (1, 1)])
def test_a_flat_map_is_nothing_or_one_object(level, count):
    found = find_instances(torch.full((4, 30, 20), float(level)), WatershedSettings(), mpp=0.5)
    assert found.shape == (60, 40)
    assert len(np.unique(found[found > 0])) == count


def test_true_maps_decode_to_the_nuclei_that_they_came_from():
    _, instances = discs([(20, 20), (31, 20), (25, 30), (50, 50)], (64, 64), radius=7)
    found = find_instances(torch.from_numpy(hover_targets(instances)), WatershedSettings(), mpp=0.5)
    assert instance_scores(instances, found[::2, ::2])["pq"] > 0.9


def test_every_kind_ships_a_head_whose_card_describes_it():
    cards = [read_any_card(path) for path in list_heads()]
    assert {card.kind for card in cards} == set(HEAD_KINDS)
    assert all(card.details()["works at"] and card.licence != "unstated" for card in cards)


def test_a_files_digest_is_kept_until_the_file_changes(tmp_path, monkeypatch):
    reads, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: reads.append(1) or digest(*arguments))
    for content, modified in ((b"one", 1000), (b"two", 2000)):
        (path := tmp_path / "head").write_bytes(content)
        os.utime(path, (modified, modified))
        assert file_digest(path) == file_digest(path) == hashlib.sha256(content).hexdigest()
    assert len(reads) == 2
