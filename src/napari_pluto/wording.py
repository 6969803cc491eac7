"""The wording of messages. An option is named as the user would give it in Python, in a shell or in the viewer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Interface = Literal["python", "shell", "viewer"]

_IRREGULAR: dict[str, dict[Interface, str]] = {
    "all_area": {"python": "tissue_only=False", "viewer": "'Current view'"},
    "no_corrections": {"python": "is_corrected=False"},
    "keep_artefacts": {"python": "keeps_artefacts=True", "viewer": "Unticking 'Leave out artefacts'"},
    "mpp": {"viewer": "the box for microns per pixel"},
    "replace": {"python": "replace=True"},
    "stain h-dab": {"python": "settings=ScoreSettings(has_dab=True)"},
    "stain h-e": {"python": "settings=ScoreSettings(has_dab=False)"},
    "out": {"viewer": "project"},
}
_interface: Interface = "python"


def option(name: str, value: object = None) -> str:
    """`option("start_from")` is --start-from in a shell, start_from= in Python and 'Start from' in the viewer."""
    if irregular := _IRREGULAR.get(name if value is None else f"{name} {value}", {}).get(_interface):
        return irregular
    if _interface == "shell":
        return f"--{name.replace('_', '-')}" + ("" if value is None else f" {value}")
    if _interface == "python":
        return f"{name}=" + ("" if value is None else repr(value))
    return f"'{name.replace('_', ' ').capitalize()}'" + ("" if value is None else f" set to {value}")


def count_of(count: int, singular: str, plural: str = "") -> str:
    """Such as "1 slide" or "1,200 slides"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def valid_unicode(text: str) -> str:
    """Escape the bytes of a file's name that are no Unicode, which JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def interface() -> Interface:
    return _interface


def set_interface(name: Interface) -> None:
    """It holds for the whole process, since threads that work for the user write messages too."""
    global _interface
    _interface = name


@contextmanager
def worded_for(name: Interface) -> Iterator[None]:
    before = _interface
    set_interface(name)
    try:
        yield
    finally:
        set_interface(before)


def number_or_dash(value: float | None, form: str) -> str:
    return "–" if value is None else form.format(value)
