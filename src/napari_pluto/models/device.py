"""Choosing a device, and the fastest precision that it has."""

import torch

from napari_pluto.errors import ModelError


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes CUDA, then Apple's MPS, then the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] if torch.backends.mps.is_available() else []
    present += ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name.lower(), name.lower())
    if wanted not in present:
        raise ModelError(f"There is no device '{name}' here. Give --device one of: auto, {', '.join(present)}.")
    return torch.device(wanted)


def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cpu":
        return torch.float16
    # A CPU without bfloat16 instructions emulates them, several times slower than float32.
    capabilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else torch.float32
