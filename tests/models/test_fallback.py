"""A model whose precision or device fails gives what a sound one does, and says so."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from faulty_device import Heard, spoiling
from made import tissue, write_pyramid
from napari_pluto import open_slide, segment
from napari_pluto.analysis.segment import tiles
from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.embedding_settings import DEFAULT_BACKBONE, EmbeddingSettings
from napari_pluto.models.backbone.encoder.encoder import load_encoder
from napari_pluto.models.cell_types.head import TokenSettings
from napari_pluto.models.cell_types.nucleus_tokens import load_token_reader
from napari_pluto.models.instances.card import MaskRcnnSettings
from napari_pluto.models.instances.mask_rcnn import MaskRcnnHead
from napari_pluto.models.runtime import fallback
from napari_pluto.models.runtime.device import DeviceChoice
from napari_pluto.models.runtime.fallback import DeviceModel, NotFiniteError, load_on_device, require_finite

GPU = torch.device("mps")
PIXELS = tissue(96)


def in_half_precision(output):
    return output.dtype != torch.float32


@pytest.fixture
def half_precision(monkeypatch):
    monkeypatch.setattr(fallback, "fastest_dtype", lambda device: torch.bfloat16)
    monkeypatch.setattr(fallback, "gains_from_int8", lambda device: False)


@pytest.fixture
def gpu(monkeypatch):
    """A GPU beside a float32 CPU. The dict holds what its small kernels get wrong, by precision."""
    faults = {}
    monkeypatch.setattr(fallback, "find_device", lambda name: DeviceChoice(GPU))
    monkeypatch.setattr(fallback, "fastest_dtype", lambda device: torch.float16 if device == GPU else torch.float32)
    monkeypatch.setattr(fallback, "device_fault", lambda device, dtype: faults.get(dtype, ""))
    return faults


class Toy(DeviceModel):
    """It does whatever its placement is given to do."""

    def __init__(self, placement):
        super().__init__(placement.device, batch=4)
        self.built_for = f"{placement.device} {placement.precision}"

    def answer(self, faults):
        def work():
            if fault := faults.get(self.built_for):
                fault()
            return self.built_for

        return self.run(work)


def nan():
    require_finite(torch.tensor([1.0, torch.nan]))


def infinity():
    require_finite(torch.tensor([1.0, torch.inf]))


def no_kernel():
    raise NotImplementedError("The operator 'aten::x' is not implemented for the MPS device.\nSet a variable.")


def no_memory():
    raise RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GB)")


@pytest.mark.parametrize(
    ("faults", "ends_on", "said"),
    [
        ({}, "mps float16", []),
        ({"mps float16": nan}, "mps float32", ["(mps) in float16 gave values that are not numbers"]),
        ({"mps float16": infinity, "mps float32": nan}, "cpu float32", ["in float32 is used", "The CPU in float32 is"]),
        ({"mps float16": no_kernel, "mps float32": no_kernel}, "cpu float32", ["aten::x", "MPS device). The CPU"]),
    ],
)
def test_each_fault_moves_a_model_on_and_every_later_job_hears_of_it(gpu, faults, ends_on, said):
    first, second = Heard(), Heard()
    model = load_on_device(Toy, progress=first)
    assert model.answer(faults) == ends_on == f"{model.device} {model.placement.precision}"
    assert all(words in text for words, text in zip(said, first.warnings, strict=True))
    model.report_to(second)
    assert second.warnings == first.warnings
    assert fallback.latest_placement("auto") == (model.placement, first.warnings)


def test_a_precision_that_fails_the_small_kernels_is_never_used(gpu):
    gpu[torch.float16] = "gives wrong numbers"
    assert load_on_device(Toy, progress=(heard := Heard())).built_for == "mps float32"
    assert "in float16 gives wrong numbers" in heard.warnings[0]


def test_a_model_that_cannot_be_built_on_the_gpu_is_built_on_the_cpu(gpu):
    model = load_on_device(
        lambda placement: no_kernel() if placement.device == GPU else Toy(placement), "auto", Heard()
    )
    assert model.built_for == "cpu float32"


def test_what_fails_everywhere_is_an_error_and_so_is_a_full_device(gpu):
    everywhere = ("mps float16", "mps float32", "cpu float32")
    for fault, error, words in [(nan, ModelError, "no numbers"), (no_kernel, NotImplementedError, "aten")]:
        with pytest.raises(error, match=words):
            load_on_device(Toy, progress=Heard()).answer(dict.fromkeys(everywhere, fault))
    with pytest.raises(ModelError, match=r"\(mps\) has run out of memory"):
        load_on_device(Toy).answer({"mps float16": no_memory})
    with pytest.raises(ModelError, match="has run out of memory"):
        load_on_device(lambda placement: no_memory())


def test_lanes_that_fail_together_fall_back_once(gpu):
    together, heard = threading.Barrier(4, timeout=30), Heard()
    model = load_on_device(Toy, progress=heard)
    with ThreadPoolExecutor(4) as pool:
        answers = set(pool.map(model.answer, [{"mps float16": lambda: (together.wait(), nan())}] * 4))
    assert (answers, len(heard.warnings)) == ({"mps float32"}, 1)


def test_nuclei_that_are_nan_in_half_precision_are_stored_as_float32_finds_them(half_precision, tmp_path, monkeypatch):
    tiles._last.forget()
    slide = open_slide(write_pyramid(tmp_path / "a.tif", tissue(128)))
    with spoiling(in_half_precision), pytest.warns(UserWarning, match="not numbers. The CPU in float32 is used"):
        found = segment(slide, out=tmp_path / "faulty", device="cpu")
    tiles._last.forget()
    monkeypatch.setattr(fallback, "fastest_dtype", lambda device: torch.float32)
    assert len(segment(slide, out=tmp_path / "sound", device="cpu")) == len(found) > 3


def test_embeddings_and_tokens_that_are_nan_in_half_precision_come_from_float32(half_precision):
    heard, points = Heard(), np.array([[30.0, 40.0]])
    encoder = load_encoder(EmbeddingSettings(tile_size=96, depth=2), "cpu", heard)
    reader = load_token_reader(TokenSettings(), DEFAULT_BACKBONE, "cpu", heard)
    for use in (
        lambda: encoder.embed(PIXELS[None]),
        lambda: reader.read(lambda left, top, right, bottom: PIXELS[top:bottom, left:right], (96, 96), points),
    ):
        sound = use()
        with spoiling(in_half_precision):
            assert torch.cosine_similarity(torch.from_numpy(use()), torch.from_numpy(sound)) > 0.99
    assert (encoder.placement.precision, reader.placement.precision, len(heard.warnings)) == ("float32", "float32", 2)


@pytest.mark.parametrize("part", ["pyramid", "classify"])
def test_a_detector_does_not_take_nan_for_no_objects(part, monkeypatch):
    detector = MaskRcnnHead(MaskRcnnSettings(blocks=(1,), width=32, proposals=8), 16, 8, 1).eval()
    maps = [torch.randn(1, 32, side, side) * (torch.nan if part == "pyramid" else 1) for side in (16, 8, 4, 2)]
    monkeypatch.setattr(detector.pyramid, "forward", lambda *_: maps)
    detector.classify.register_forward_hook(lambda layer, inputs, logits: logits * torch.nan)
    with torch.no_grad(), pytest.raises(NotFiniteError):
        detector.detect(None, torch.zeros(1, 3, 64, 64), lambda: None)
