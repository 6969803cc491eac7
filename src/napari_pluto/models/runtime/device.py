"""Choosing a device that works, the fastest precision that it has, and how to keep it busy."""

import math
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from napari_pluto.errors import ModelError, is_out_of_memory
from napari_pluto.models.runtime.nvidia import are_cards_hidden, nvidia_cards
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import option

CPU = torch.device("cpu")
_MOST_DRIVERS = 4
"""Each holds a tile's activations in memory."""
_lane = threading.local()
Result = TypeVar("Result")
_CPU_TOKENS, _GPU_TOKENS = 800, 25_600
"""Tokens in a batch: few enough to stay in a CPU's cache, and enough to fill a GPU."""
_TOLERANCE = 0.05
"""Well above half precision's rounding, and well below a faulty kernel's error."""


@dataclass(frozen=True)
class DeviceChoice:
    device: torch.device
    passed_over: tuple[str, ...] = ()
    """For each GPU that `auto` could not take, a sentence that says why."""

    @property
    def warnings(self) -> list[str]:
        instead = f"{device_label(self.device)} is used instead. 'napari-pluto doctor' tells more."
        return [f"{reason} {instead}" for reason in self.passed_over]


def choose_device(name: str = "auto", progress: Progress = SILENT) -> torch.device:
    """The device that `find_device` gives, with a warning for each GPU that was passed over."""
    choice = find_device(name)
    for text in choice.warnings:
        progress.warn(text)
    return choice.device


def find_device(name: str = "auto") -> DeviceChoice:
    """`auto` takes the first that works of the CUDA cards, Apple's MPS and the CPU. A named device must work."""
    wanted, passed_over = name.strip().lower(), list[str]()
    if wanted == "cpu":
        return DeviceChoice(CPU)
    gpus = listed_gpus()
    for gpu in gpus:
        if wanted in ("auto", gpu.type, str(gpu)):
            if not (fault := device_fault(gpu)):
                return DeviceChoice(gpu, tuple(passed_over))
            passed_over.append(f"{device_label(gpu)} {fault}.")
    if wanted == "auto":
        return DeviceChoice(CPU, tuple(passed_over or _unseen_cards()))
    if passed_over:
        raise ModelError(f"{passed_over[0]} Run 'napari-pluto doctor' for the cure, or give {option('device', 'cpu')}.")
    lacks_cuda = wanted.startswith("cuda") and not (torch.version.cuda or torch.version.hip)
    cause = ", since the installed torch was built without CUDA" if lacks_cuda else ""
    names = ", ".join(["auto", *map(str, gpus), "cpu"])
    raise ModelError(f"There is no device '{name}' here{cause}. Give {option('device')} one of: {names}.")


def listed_gpus() -> list[torch.device]:
    """The GPUs that torch sees. Listing them takes none of their memory, and does not show that they work."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    apple = [torch.device("mps")] if torch.backends.mps.is_available() else []
    return [*(torch.device("cuda", index) for index in cards), *apple]


def device_label(device: torch.device) -> str:
    """As a user knows it. It can begin a sentence."""
    if device.type == "cuda":
        with suppress(RuntimeError):
            return f"The {torch.cuda.get_device_name(device.index)} ({device})"
    return {"cpu": "The CPU", "mps": "Apple's GPU (mps)"}.get(device.type, f"The {device} device")


def _unseen_cards() -> list[str]:
    if are_cards_hidden():
        return []
    cause = "its driver does not suit the installed torch" if torch.version.cuda else "the installed torch has no CUDA"
    return [f"The {card.name} cannot be used, since {cause}." for card in nvidia_cards()[:1]]


def device_fault(gpu: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """What goes wrong when a GPU runs a few small kernels, such as "gives wrong numbers". Empty if nothing does."""
    try:
        if not has_kernels(gpu):
            return "is older than any card that the installed torch has kernels for"
        expected, found = _small_kernels(CPU, torch.float32), _small_kernels(gpu, dtype)
    except RuntimeError as error:
        return "has no free memory" if is_out_of_memory(error) else f"cannot run a small kernel ({first_line(error)})"
    return "" if torch.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE) else "gives wrong numbers"


@torch.no_grad()
def _small_kernels(device: torch.device, dtype: torch.dtype) -> Tensor:
    """A convolution, attention and a matrix product, since each comes from another of the GPU's libraries."""
    noise = torch.randn(2, 32, 16, 16, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    kernel = noise.flatten()[: 32 * 32 * 9].view(32, 32, 3, 3) / 32
    tokens = functional.conv2d(noise, kernel, padding=1).flatten(2).mT.contiguous()[:, None]
    attended = tokens + functional.scaled_dot_product_attention(tokens, tokens, tokens)
    return (attended @ kernel[..., 0, 0]).float().cpu()


def first_line(error: Exception) -> str:
    """CUDA's errors go on for several lines of advice on debugging."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:120].rstrip(".")


def has_kernels(gpu: torch.device) -> bool:
    """torch lists a card that is older than any it was built for, and then fails at the first operation."""
    if gpu.type != "cuda":
        return True
    built_for = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(gpu.index)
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


def has_only_float16(device: torch.device) -> bool:
    """Whether it is a GPU without bfloat16, such as a T4 or Apple's, whose float16 works."""
    return device.type != "cpu" and not has_bfloat16(device) and not device_fault(device, torch.float16)


def gains_from_int8(device: torch.device) -> bool:
    """Only on an x86 CPU that lacks bfloat16, which is about as fast and rounds less."""
    return fastest_dtype(device) == torch.float32 and bool(torch.cpu.get_capabilities().get("avx2"))


def tiles_at_once(device: torch.device, patches_a_tile: int) -> int:
    return max(1, (_CPU_TOKENS if device.type == "cpu" else _GPU_TOKENS) // patches_a_tile)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """On CUDA the copy is from pinned memory, so the caller does not wait for it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def to_host(tensor: Tensor) -> Tensor:
    """On CUDA the copy is to pinned memory, which is several times faster for a large tensor."""
    return torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor) if tensor.is_cuda else tensor.cpu()


def out_of_memory(device: torch.device) -> ModelError:
    cure = "Close other programs." if device.type == "cpu" else "Close what else uses it, or use the CPU."
    return ModelError(f"{device_label(device)} has run out of memory. {cure}")


@dataclass(frozen=True)
class Lanes:
    pool: ThreadPoolExecutor
    count: int


@contextmanager
def lanes_for(device: torch.device, most: int) -> Iterator[Lanes]:
    """Threads that each take a tile from start to end: one for each core, and one for each that waits for a GPU.

    They hand the network's work to a few drivers, so memory stays bounded. On a CPU the drivers share torch's cores,
    which keeps those busier than spreading each operation over all. On CUDA each has a stream of its own, so one's
    copies overlap another's kernels. MPS cannot be driven from two threads, so it has one.
    """
    cores = torch.get_num_threads()
    on_cpu = cores // math.ceil(cores / _MOST_DRIVERS)
    driver_count = min(most, {"cpu": on_cpu, "cuda": _MOST_DRIVERS}.get(device.type, 1))
    count = min(most, cores if device.type == "cpu" else cores + driver_count)
    threads, numbers = max(1, cores // driver_count), iter(range(driver_count))

    def prepare_driver() -> None:
        torch.set_num_threads(threads)
        if device.type == "cuda":
            torch.cuda.set_stream(_stream(device, next(numbers)))

    def prepare_lane(drivers: ThreadPoolExecutor) -> None:
        torch.set_num_threads(threads)  # The number that was set last holds for every new thread.
        _lane.drivers = drivers

    if device.type == "cuda":
        torch.cuda.synchronize(device)  # The weights came on the default stream.
    try:
        with (
            ThreadPoolExecutor(driver_count, "driver", prepare_driver) as drivers,
            ThreadPoolExecutor(count, "lane", prepare_lane, (drivers,)) as pool,
        ):
            yield Lanes(pool, count)
    finally:
        torch.set_num_threads(cores)


def on_driver(work: Callable[[], Result]) -> Result:
    """In a lane, wait while a driver does the work. Anywhere else, do it."""
    drivers: ThreadPoolExecutor | None = getattr(_lane, "drivers", None)
    return drivers.submit(work).result() if drivers else work()


@cache
def _stream(device: torch.device, driver: int) -> torch.cuda.Stream:
    """torch keeps freed memory for the stream that used it, so new streams for each slide would hoard it."""
    return torch.cuda.Stream(device)
