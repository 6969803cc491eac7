"""What a GPU may do wrong, played on the CPU."""

import numpy as np
import pytest
import torch

from made import tissue
from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.for_heads import backbone_of
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.instances.head_file import load_head
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.models.runtime.device import choose_device


@pytest.fixture(scope="module")
def segmenter():
    backbone = backbone_of(read_card(head := find_head("nuclei")).backbone)
    return Segmenter(backbone, *load_head(head, backbone))


def pretend_cards(monkeypatch, *capabilities):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_100", "sm_75", "sm_90a", "compute_120"])


def test_a_card_that_torch_has_no_kernels_for_is_passed_over(monkeypatch):
    pretend_cards(monkeypatch, (6, 1), (8, 6))
    assert choose_device("auto") == choose_device("CUDA") == torch.device("cuda:1")
    pretend_cards(monkeypatch, (6, 1))
    assert choose_device("auto").type == "cpu"
    with pytest.raises(ModelError, match="has kernels for"):
        choose_device("cuda")


def test_a_torch_without_cuda_is_named_as_the_cause(monkeypatch):
    pretend_cards(monkeypatch)
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(ModelError, match="built without CUDA"):
        choose_device("cuda")


def test_maps_that_are_not_numbers_do_not_pass_for_an_empty_tile(segmenter):
    with (
        segmenter.head.to_maps.register_forward_hook(lambda layer, inputs, maps: maps * torch.nan),
        pytest.raises(ModelError, match="gives no numbers"),
    ):
        segmenter.instances(tissue(96))


def test_a_plain_error_halves_the_batch_only_if_it_is_about_memory(segmenter, monkeypatch):
    expected, forward, said = segmenter.instances(tissue(192)), segmenter.backbone.forward, "a kernel is missing"

    def cramped(pixels, *arguments):
        if len(pixels) > 2:
            raise RuntimeError(said)
        return forward(pixels, *arguments)

    monkeypatch.setattr(segmenter.backbone, "forward", cramped)
    monkeypatch.setattr(segmenter, "batch", segmenter.batch)
    with pytest.raises(RuntimeError, match=said):
        segmenter.instances(tissue(192))
    said = "MPS backend out of memory (MPS allocated: 9.02 GB)"
    assert np.mean((segmenter.instances(tissue(192)) > 0) == (expected > 0)) > 0.999
    assert segmenter.batch == 2
