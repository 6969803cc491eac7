import json
import os
import sys

import pytest
import torch

from napari_pluto.models.runtime.nvidia import nvidia_cards

INDEX = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets what the driver's own tool prints, and which CUDA torch was built for. torch sees no GPU."""

    def set_up(card, cuda):
        (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n" if card else "#!/bin/sh\nexit 9\n")
        tool.chmod(0o755)
        monkeypatch.setattr(torch.version, "cuda", cuda)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr("napari_pluto.models.runtime.fallback._latest", {})
    nvidia_cards.cache_clear()
    yield set_up
    nvidia_cards.cache_clear()


@pytest.mark.parametrize(
    ("card", "cuda", "why", "cure"),
    [
        ("NVIDIA GeForce RTX 4060, 581.15, 8.9", None, "RTX 4060 cannot be used, since the installed", INDEX + "cu130"),
        ("NVIDIA GeForce GTX 1080, 581.15, 6.1", None, "torch has no CUDA", INDEX + "cu126"),
        ("NVIDIA A100-SXM4-40GB, 535.104.05, 8.0", "13.0", "driver does not suit", INDEX + "cu126"),
        ("NVIDIA GeForce RTX 5090, 572.16, 12.0", None, "RTX 5090", "driver from 572.16 to 580"),
        ("NVIDIA L4, 590.44, 8.9", "13.2", "NVIDIA L4", "This torch suits the card"),
        ("Tesla K80, 470.82, 3.7", "13.0", "Tesla K80", "no supported version"),
    ],
)
def test_a_card_that_is_not_used_comes_with_the_cause_and_the_cure(run, machine, card, cuda, why, cure):
    machine(card, cuda)
    code, said, _ = run("doctor", "--json")
    facts = json.loads(said)
    assert (code, facts["device"].startswith("The CPU in "), why in facts["why"]) == (0, True, True)
    assert cure in facts["cure"]


def test_without_a_card_it_gives_versions_and_the_log_and_no_cure(run, machine, pluto_home):
    machine("", None)
    code, said, _ = run("doctor")
    rows = dict(line.split(maxsplit=1) for line in said.splitlines())
    assert (code, "cure" in rows, rows["why"].startswith("No NVIDIA driver")) == (0, False, True)
    assert rows["torch"].startswith(f"{torch.__version__} without CUDA")
    assert rows["log"].startswith(str(pluto_home / "log.txt"))
    code, said, _ = run("doctor", "--device", "cuda")
    assert (code, "built without CUDA" in said) == (1, True)


def test_hidden_cards_are_told_from_missing_ones(run, machine, monkeypatch):
    machine("NVIDIA L4, 590.44, 8.9", "13.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "Unset CUDA_VISIBLE_DEVICES" in run("doctor")[1]


def test_a_torch_that_does_not_load_is_reported_with_the_rest(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    code, said, _ = run("doctor")
    assert (code, "torch cannot be loaded" in said, "log.txt" in said) == (1, True, True)
