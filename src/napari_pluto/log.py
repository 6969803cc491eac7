"""The log file, which keeps the tracebacks that users are spared."""

import traceback
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from napari_pluto import locations
from napari_pluto.errors import PlutoError, is_out_of_memory, one_line

_MAX_BYTES = 5_000_000


def log_path() -> Path:
    return locations.home() / "log.txt"


def explain(error: BaseException) -> str:
    """One line for the user. An unexpected error's traceback is logged, and the line says where."""
    if isinstance(error, PlutoError | OSError | MemoryError):
        return one_line(error)
    if is_out_of_memory(error):
        return "The device has run out of memory. Close what else uses it, or in training lower the batch size."
    line = f"Something went wrong ({type(error).__name__}: {one_line(error)})."
    with suppress(OSError):
        _append("".join(traceback.format_exception(error)))
        return f"{line} The details are in {log_path()}."
    return line


def _append(text: str) -> None:
    """The file is opened for each entry, because several processes write to it."""
    path = log_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and path.stat().st_size > _MAX_BYTES:
        with suppress(PermissionError):  # On Windows, it cannot be moved while another process has it open.
            path.replace(path.with_suffix(".old.txt"))
    with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %z}\n{text}\n")
