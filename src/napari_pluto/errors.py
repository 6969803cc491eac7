"""Faults that the user can put right, and stopping work."""

import re
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

Check = Callable[[], None]
"""Called between the steps of long work, which it stops by raising."""
_OUT_OF_MEMORY = re.compile("OutOfMemoryError|out of memory|ALLOC_FAILED|DefaultCPUAllocator|Invalid buffer size")


class PlutoError(Exception):
    """Its message is one line that names the cause and the cure."""


class UnknownResolutionError(PlutoError):
    """Analysis needs microns per pixel, and neither the file nor the user gave any."""


class ModelError(PlutoError):
    """A head, its backbone or the device cannot be used, so every other slide would fail too."""


def first_fault(error: ValidationError) -> tuple[str, str]:
    """The dotted name of the first field that was refused, or "" if they do not fit together; and why."""
    first = error.errors()[0]
    return ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")


def one_line(error: BaseException) -> str:
    """The error's message on one line, for a terminal or a label."""
    if isinstance(error, ValidationError):
        text = ": ".join(filter(None, first_fault(error)))
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        text = str(error) or type(error).__name__
    return " ".join(text.split())


def damaged(path: Path, error: BaseException, cure: str) -> PlutoError:
    return PlutoError(f"{path} is damaged ({one_line(error)}). {cure}".strip())


def is_out_of_memory(error: BaseException) -> bool:
    """Whether torch has run out of memory. MPS, the CPU and CUDA's own libraries say so in a plain RuntimeError."""
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"))
