"""The options that commands share, and what they print on standard error."""

from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from napari_pluto.errors import PlutoError
from napari_pluto.geometry import checked_mpp


def _checked_mpp(mpp: float | None) -> float | None:
    return None if mpp is None else checked_mpp(mpp)


Mpp = Annotated[
    float | None,
    typer.Option(help="The source's microns per pixel. Overrides what it records.", callback=_checked_mpp),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def say(text: str) -> None:
    typer.echo(text, err=True)


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def require_suffix(name: str, suffix: str, option: str) -> None:
    """This also keeps a slip of the hand from writing over a slide."""
    if not name.lower().endswith(suffix):
        raise PlutoError(f"{option} is {name}, but must end in {suffix}.")
