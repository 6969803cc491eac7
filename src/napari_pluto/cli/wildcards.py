"""Expanding `*.svs`, which Windows's shells leave to the program."""

import glob
import os
from collections.abc import Sequence


def expand_wildcards(arguments: Sequence[str]) -> list[str]:
    """An argument that names a file, or that matches none, is kept as it is."""
    return [name for argument in arguments for name in _matches(argument) or [argument]]


def _matches(argument: str) -> list[str]:
    if argument.startswith("-") or not {"*", "?"} & set(argument) or os.path.lexists(argument):
        return []
    # Brackets are plain characters on Windows, and are common in slides' names.
    return sorted(glob.glob(argument.replace("[", "[[]")))  # noqa: PTH207 - Path.glob takes no absolute pattern.
