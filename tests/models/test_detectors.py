"""The parts of the adapter and the detectors, against independent oracles."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from skimage import draw
from skimage.measure import label
from torch.nn import functional

from made import tissue
from napari_pluto.models.backbone.vit import load_backbone
from napari_pluto.models.instances.adapter import ViTAdapter
from napari_pluto.models.instances.card import DetectorSettings, Mask2FormerSettings
from napari_pluto.models.instances.deformable_attention import sample_maps
from napari_pluto.models.instances.detector import NO_OBJECT, UNKNOWN_CLASS, Detections, Truth, class_losses
from napari_pluto.models.instances.detector_windows import detect_in_windows
from napari_pluto.models.instances.feature_pyramid import STRIDES, PlainPyramid
from napari_pluto.models.instances.mask_rcnn import paste
from pluto_training.instances.scoring.metrics import instance_scores


@pytest.fixture(scope="module")
def backbone():
    return load_backbone()


@pytest.fixture
def pixels():
    return torch.from_numpy(tissue(96)[:64]).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("patch", [8, 16, 32])
@pytest.mark.parametrize("pyramid", [ViTAdapter, PlainPyramid])
def test_maps_are_at_strides_4_to_32(backbone, pixels, pyramid, patch):
    maps = pyramid(DetectorSettings(blocks=(1,), width=32), patch, backbone.width)(backbone, pixels, lambda: None)
    assert [each.shape for each in maps] == [(1, 32, 16, 24), (1, 32, 8, 12), (1, 32, 4, 6), (1, 32, 2, 3)]


def test_the_adapter_starts_from_the_backbones_own_tokens_and_learns_through_it(backbone, pixels):
    adapter, read = ViTAdapter(DetectorSettings(blocks=(1, 3), width=32), 16, backbone.width), []
    adapter.token_maps.register_forward_pre_hook(lambda module, inputs: read.extend(inputs[0]))
    maps = adapter(backbone, pixels, lambda: None)
    for ours, own in zip(read, backbone(pixels, 16, (1, 3)), strict=True):
        assert torch.allclose(ours, own.patches, atol=1e-4)
    maps[0][..., 0, 0].sum().backward()
    assert all(injector.strength.grad.any() for injector in adapter.injectors)


def test_deformable_attention_matches_that_of_transformers():
    from transformers.models.mask2former.modeling_mask2former import multi_scale_deformable_attention

    torch.manual_seed(0)
    shapes = [(6, 10), (3, 5)]
    maps = [torch.randn(2, *shape, 12) for shape in shapes]
    centres, offsets, weights = torch.rand(7, 2), 2 * torch.randn(2, 7, 4, 2, 3, 2), torch.rand(2, 7, 4, 2, 3)
    places = centres[:, None, None, None] + offsets / torch.tensor([[10, 6], [5, 3]])[:, None]
    values = torch.cat([each.flatten(1, 2) for each in maps], dim=1).unflatten(2, (4, 3))
    expected = multi_scale_deformable_attention(values, shapes, places, weights)
    assert torch.allclose(sample_maps(maps, centres, offsets, weights), expected, atol=1e-5)


def test_a_pasted_mask_fills_its_box_and_no_more():
    mask = torch.rand(1, 4, 4, generator=torch.manual_seed(0))
    expected = functional.pad(functional.interpolate(mask[None], (12, 8), mode="bilinear")[0], (3, 9, 2, 2))
    assert torch.allclose(paste(mask, torch.tensor([[3.0, 2, 11, 14]]), (16, 20)), expected, atol=1e-5)
    assert paste(torch.ones(1, 4, 4), torch.tensor([[1.25, 2.5, 6.5, 7]]), (9, 9)).sum() == pytest.approx(5.25 * 4.5)


def test_an_object_of_unknown_class_teaches_only_that_it_is_there():
    chances = torch.tensor([[4.0, 1, 3]] * 3)  # Odds of 4 to 1 on an object, and 3 to 1 on its second class.
    losses = class_losses(chances.log(), torch.tensor([1, UNKNOWN_CLASS, NO_OBJECT]))
    assert (-losses).exp().tolist() == pytest.approx([0.8 * 0.75, 0.8, 0.2])


def test_mask2former_learns_the_masks_and_classes_of_one_crop():
    from napari_pluto.models.instances.mask2former import Mask2FormerHead

    torch.manual_seed(0)
    masks = torch.zeros(2, 64, 64, dtype=torch.bool)
    masks[0, 8:28, 4:36], masks[1, 36:60, 28:52] = True, True
    truth = Truth(masks, torch.tensor([1, 0]), torch.ones(64, 64, dtype=torch.bool))
    maps = [functional.avg_pool2d(masks.float(), stride).repeat(16, 1, 1)[None] for stride in STRIDES]
    head = Mask2FormerHead(
        Mask2FormerSettings(blocks=(1,), width=32, queries=4, decoder_layers=1, points=512), 16, 8, 2
    )
    optimizer = torch.optim.Adam(head.parameters(), 0.003)
    for _ in range(100):
        optimizer.zero_grad()
        sum(head.losses_from_maps(maps, [truth]).values()).backward()
        optimizer.step()
    (found,) = head.eval().detect_in_maps(maps)
    best = found.scores.argsort(descending=True)[:2]
    assert sorted(found.classes[best].tolist()) == [0, 1]
    assert ((found.masks[best] > 0.5) == masks[1 - found.classes[best]]).float().mean() > 0.97


class Perfect(torch.nn.Linear):
    """Finds each patch of one shade, twice. Odd shades are of the second class."""

    settings, patch_size, class_count = DetectorSettings(window=32, margin=16, min_area_um2=0), 16, 2

    def detect(self, backbone, pixels, check):
        found = []
        for shades in (pixels[:, 0] * 255).round().long():
            pieces = torch.from_numpy(label(shades))
            masks = (pieces == torch.arange(1, pieces.max() + 1)[:, None, None]).repeat(2, 1, 1)
            found.append(Detections(masks.float(), torch.ones(len(masks)), (masks * shades).amax(dim=(1, 2)) % 2))
        return found


@given(st.integers(0, 1000), st.integers(0, 40), st.integers(0, 40))
@example(0, 0, 0)
@settings(max_examples=12)
def test_windows_give_each_object_once_and_whole(seed, top, left):
    random, truth = np.random.default_rng(seed), np.zeros((130, 165), np.uint8)
    # A ring that spans many windows, and discs that lie on seams and corners.
    truth[draw.ellipse(65, 82, 58, 75)] = 1
    truth[draw.ellipse(65, 82, 48, 65)] = 0
    for shade, centre in enumerate(np.mgrid[44:100:20, 42:130:20].reshape(2, -1).T, start=2):
        truth[draw.disk(centre + random.uniform(-2, 2, 2), random.uniform(4, 8))] = shade
    pixels, backbone = np.dstack([truth] * 3), SimpleNamespace(dtype=torch.float32)
    found = detect_in_windows(backbone, Perfect(1, 1), pixels, (top, left), 0.5, 8, lambda: None)
    labels = found.labels[::2, ::2]
    scores = instance_scores(truth, labels)
    assert scores["f1"] == 1
    assert scores["pq"] > 0.98
    both = (labels > 0) & (truth > 0)
    assert (found.classes[labels] == truth % 2)[both].all()
