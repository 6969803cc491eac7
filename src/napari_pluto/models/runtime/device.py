"""Choosing a device, the fastest precision that it has, and how to keep it busy."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from napari_pluto.errors import ModelError
from napari_pluto.wording import option

MAX_LANES = 4
"""Each holds a tile in memory."""
_CPU_TOKENS, _GPU_TOKENS = 800, 25_600
"""In a batch: few enough to stay in a CPU's cache, and enough to fill a GPU."""


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes CUDA, then Apple's MPS, then the CPU. It passes over cards that this torch cannot drive."""
    if (wanted := name.lower()) == "cpu":
        return torch.device("cpu")
    cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    usable = [f"cuda:{index}" for index in cards if _has_kernels(index)]
    present = [*usable, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    wanted = {"auto": present[0], "cuda": usable[0] if usable else "cuda:0"}.get(wanted, wanted)
    if wanted in present:
        return torch.device(wanted)
    cause = ""
    if wanted in (f"cuda:{index}" for index in cards):
        cause = " that the installed torch has kernels for"
    elif wanted.startswith("cuda") and torch.version.cuda is None:
        cause = ", since the installed torch was built without CUDA"
    raise ModelError(
        f"There is no device '{name}' here{cause}. Give {option('device')} one of: auto, {', '.join(present)}."
    )


def _has_kernels(index: int) -> bool:
    """A card that is older than all that torch was built for is listed, and then fails at the first operation."""
    built_for = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(index)
    return 10 * major + minor >= min(built_for, default=0)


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


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """On CUDA the copy is from pinned memory, so the caller does not wait for it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def to_host(tensor: Tensor) -> Tensor:
    """On CUDA the copy is to pinned memory, which is several times faster for a large tensor."""
    return torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor) if tensor.is_cuda else tensor.cpu()


def is_out_of_memory(error: RuntimeError) -> bool:
    """MPS, and CUDA's own libraries, say so in a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search("out of memory|ALLOC_FAILED", str(error)))


@contextmanager
def reporting_out_of_memory(device: torch.device) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise out_of_memory(device) from error
        raise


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
