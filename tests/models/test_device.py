"""What a GPU may do wrong, played on the CPU."""

import numpy as np
import pytest
import torch

from faulty_device import Heard
from made import tissue
from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.for_heads import backbone_of
from napari_pluto.models.cards import find_head
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.instances.head_file import load_head
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.models.runtime import device as device_module
from napari_pluto.models.runtime.device import choose_device, device_fault
from napari_pluto.models.runtime.nvidia import NvidiaCard


@pytest.fixture(scope="module")
def segmenter():
    backbone = backbone_of(read_card(head := find_head("nuclei")).backbone)
    return Segmenter(backbone, *load_head(head, backbone))


def pretend_cards(monkeypatch, *capabilities, spoil=lambda found, device: found):
    """The small kernels run on the CPU, and `spoil` changes what a card gives."""
    kernels = device_module._small_kernels

    def on_a_card(device, dtype):
        found = kernels(torch.device("cpu"), dtype)
        return found if device.type == "cpu" else spoil(found, device)

    monkeypatch.setattr(device_module, "_small_kernels", on_a_card)
    monkeypatch.setattr(device_module, "nvidia_cards", tuple)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_100", "sm_75", "sm_90a", "compute_120"])


def test_a_card_that_torch_has_no_kernels_for_is_passed_over(monkeypatch):
    pretend_cards(monkeypatch, (6, 1), (8, 6))
    heard = Heard()
    assert choose_device("auto", heard) == choose_device("CUDA", Heard()) == torch.device("cuda:1")
    assert "Card 0 (cuda:0) is older" in heard.warnings[0]
    pretend_cards(monkeypatch, (6, 1))
    with pytest.warns(UserWarning, match="The CPU is used instead"):
        assert choose_device("auto").type == "cpu"
    with pytest.raises(ModelError, match="has kernels for"):
        choose_device("cuda")


def no_kernel(found, device):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging, pass...")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (no_kernel, r"cannot run a small kernel \(CUDA error: no kernel image .* device\)\."),
        (lambda found, device: found * torch.nan, "gives wrong numbers"),
        (lambda found, device: found * 0, "gives wrong numbers"),
    ],
)
def test_a_card_that_fails_a_small_kernel_is_passed_over_or_if_named_refused(monkeypatch, spoil, words):
    pretend_cards(monkeypatch, (12, 0), spoil=spoil)
    with pytest.warns(UserWarning, match=words):
        assert choose_device("auto").type == "cpu"
    with pytest.raises(ModelError, match=words):
        choose_device("cuda:0")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_honest_rounding_is_no_fault(dtype):
    assert device_fault(torch.device("cpu"), dtype) == ""


def test_a_torch_without_cuda_is_named_as_the_cause(monkeypatch):
    pretend_cards(monkeypatch)
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(ModelError, match="built without CUDA"):
        choose_device("cuda")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(device_module, "nvidia_cards", lambda: (NvidiaCard("RTX 4060", "581.15", 8.9),))
    with pytest.warns(UserWarning, match="RTX 4060 cannot be used, since the installed torch has no CUDA"):
        assert choose_device("auto").type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    choose_device("auto", heard := Heard())
    assert not heard.warnings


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
