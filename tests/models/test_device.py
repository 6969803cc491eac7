"""What a GPU may do wrong, played on the CPU."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from faulty_device import Heard
from made import tissue
from napari_pluto.errors import ModelError
from napari_pluto.models.backbone import vit
from napari_pluto.models.backbone.for_heads import backbone_of
from napari_pluto.models.cards import find_head
from napari_pluto.models.cell_types.head import TokenSettings
from napari_pluto.models.cell_types.nucleus_tokens import TokenReader
from napari_pluto.models.instances.card import read_card
from napari_pluto.models.instances.head_file import load_head
from napari_pluto.models.instances.segmenter import Segmenter
from napari_pluto.models.runtime import device as device_module
from napari_pluto.models.runtime.device import choose_device, device_fault
from napari_pluto.models.runtime.fallback import DeviceModel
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


@pytest.mark.parametrize(
    ("device", "cores", "lane_count", "driver_count"),
    [("cpu", 1, 1, 1), ("cpu", 6, 6, 3), ("cpu", 16, 16, 4), ("cuda", 16, 20, 4), ("mps", 8, 9, 1)],
)
def test_every_core_has_a_lane_and_a_few_threads_drive_the_device(monkeypatch, device, cores, lane_count, driver_count):
    streams, threads = {}, []
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(torch.cuda, "set_stream", lambda stream: streams.update({threading.get_ident(): stream}))
    monkeypatch.setattr(device_module, "_stream", lambda device, number: number)
    model = DeviceModel(torch.device(device))
    all_lanes, all_drivers = threading.Barrier(lane_count, timeout=300), threading.Barrier(driver_count, timeout=300)

    def drive():
        all_drivers.wait()
        return threading.get_ident()

    def take_a_tile(number):
        all_lanes.wait()
        return model.run(drive if number < driver_count else threading.get_ident)

    with model.lanes(100) as lanes:
        drivers = set(lanes.pool.map(take_a_tile, range(lanes.count)))
    assert (lanes.count, len(drivers)) == (lane_count, driver_count)
    assert threads[-2:] == [cores // driver_count, cores]
    assert sorted(map(streams.get, drivers & streams.keys())) == (list(range(4)) if device == "cuda" else [])


def test_windows_in_one_batch_give_the_tokens_that_each_does_alone(segmenter):
    reader = TokenReader(segmenter.backbone, TokenSettings(blocks=(1,)), torch.device("cpu"))
    pixels, points = tissue(512)[:240], np.random.default_rng(0).uniform(0, (480, 240), (9, 2))
    found = []
    for reader.batch in (1, 8):
        found.append(reader.read(lambda x0, y0, x1, y1: pixels[y0:y1, x0:x1], (480, 240), points))
    np.testing.assert_allclose(*found, atol=1e-3)


def test_a_frozen_backbone_works_in_float16_beside_a_head_in_float32(segmenter, monkeypatch):
    backbone, pixels, seen = segmenter.backbone, torch.from_numpy(tissue()[:32, :32]).permute(2, 0, 1)[None] / 255, []
    plain = backbone(pixels, blocks=[1])[0].patches
    monkeypatch.setattr(backbone, "_mixes_float16", False)  # So that the shared backbone is put back.
    monkeypatch.setattr(vit, "has_only_float16", lambda device: True)
    with backbone.vit.blocks[0].mlp.register_forward_hook(lambda _, __, output: seen.append(output.dtype)):
        mixed = backbone.for_training_on(torch.device("cpu"))(pixels, blocks=[1])[0].patches
    assert (seen, mixed.dtype) == ([torch.float16], torch.float32)
    assert torch.cosine_similarity(plain, mixed).min() > 0.999


LATE_COMPILER = """
import gc, sys
from napari_pluto.models.runtime import start_up
start_up.own_the_process()
start_up.prepare_for_models()
from napari_pluto.models.backbone.vit import load_backbone
load_backbone()
assert gc.isenabled() and not {"sympy", "torch._dynamo", "torch._dynamo.utils"} & sys.modules.keys()

import timm, torch
network = timm.create_model("naflexvit_base_patch16_gap", depth=1, embed_dim=24)
assert network(torch.zeros(1, 3, 32, 32)).shape == (1, 1000)
assert torch.compiler.disable.__module__ == "torch.compiler"
supported = getattr(sys.modules["torchvision.ops.roi_align"], "is_compile_supported", None)
import torch._dynamo.utils
assert supported is None or supported("cpu") == torch._dynamo.utils.is_compile_supported("cpu")
"""


def test_our_own_process_loads_a_model_without_torchs_compiler_and_can_still_use_it():
    run = subprocess.run([sys.executable, "-c", LATE_COMPILER], capture_output=True, text=True)
    assert (run.returncode, "leaked" in run.stderr) == (0, False), run.stderr
