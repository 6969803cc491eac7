"""Choosing a device, the fastest precision that it has, and how to keep it busy."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch

from napari_pluto.errors import ModelError

MAX_LANES = 4
"""Each holds a tile in memory."""
_CPU_TOKENS, _GPU_TOKENS = 800, 25_600
"""In a batch: few enough to stay in a CPU's cache, and enough to fill a GPU."""


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes CUDA, then Apple's MPS, then the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count()) if torch.cuda.is_available()]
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


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return fastest_dtype(device) == torch.bfloat16


def gains_from_int8(device: torch.device) -> bool:
    """bfloat16 is about as fast and rounds less, and the eight-bit kernels are for x86."""
    return fastest_dtype(device) == torch.float32 and bool(torch.cpu.get_capabilities().get("avx2"))


def tiles_at_once(device: torch.device, patches_a_tile: int) -> int:
    return max(1, (_CPU_TOKENS if device.type == "cpu" else _GPU_TOKENS) // patches_a_tile)


def out_of_memory(device: torch.device) -> ModelError:
    return ModelError(f"The {device} device has run out of memory. Close what else uses it, or use the CPU.")


@dataclass(frozen=True)
class Lanes:
    pool: ThreadPoolExecutor
    count: int


@contextmanager
def lanes_for(device: torch.device, most: int) -> Iterator[Lanes]:
    """Threads that each take a tile from start to end, and share torch's cores.

    That keeps cores busier than spreading each operation over all of them. On CUDA each has a stream of its own, so
    one's copies overlap another's kernels.
    """
    cores = torch.get_num_threads()
    # A GPU has work to overlap even beside one core, but MPS cannot be driven from two threads.
    count = min(most, {"cpu": min(cores, MAX_LANES), "cuda": MAX_LANES}.get(device.type, 1))

    numbers = iter(range(count))

    def prepare() -> None:
        torch.set_num_threads(max(1, cores // count))
        if device.type == "cuda":
            torch.cuda.set_stream(_stream(device, next(numbers)))

    if device.type == "cuda":
        torch.cuda.synchronize(device)  # The weights came on the default stream.
    try:
        with ThreadPoolExecutor(count, "lane", prepare) as pool:
            yield Lanes(pool, count)
    finally:
        torch.set_num_threads(cores)


@cache
def _stream(device: torch.device, lane: int) -> torch.cuda.Stream:
    """torch keeps freed memory for the stream that used it, so new streams for each slide would hoard it."""
    return torch.cuda.Stream(device)
