"""`demo` and `view`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from napari_pluto.cli.options import Device, Mpp
from napari_pluto.cli.terminal import TERMINAL
from napari_pluto.errors import PlutoError


def demo(
    download: Annotated[bool, typer.Option("--download", help="Use a real slide of skin (2 MB).")] = False,
    screenshot: Annotated[Path | None, typer.Option(help="Save the finished window as a PNG, and close it.")] = None,
    device: Device = "auto",
) -> None:
    """Open a sample and segment its nuclei."""
    if screenshot:
        if screenshot.suffix.lower() != ".png":  # This also keeps a mistyped option from writing over a slide.
            raise PlutoError(f"--screenshot is {screenshot.name}, but must end in .png.")
        if not _has_display() and shutil.which("xvfb-run"):
            again = [sys.executable, "-m", "napari_pluto", *sys.argv[1:]]
            raise typer.Exit(subprocess.call(["xvfb-run", "-a", "-s", "-screen 0 1600x1000x24", *again]))
    from napari_pluto.slide.samples import cmu_sample, ihc_sample

    sample = cmu_sample() if download else ihc_sample()
    _launcher().demo(sample, device, screenshot)


def view(
    slides: Annotated[list[Path] | None, typer.Argument(help="Slides, folders of them, or CSV lists.")] = None,
    results: Annotated[
        Path | None,
        typer.Option(help="The project, as for --out. By default, each slide's is where it was last worked on."),
    ] = None,
    mpp: Mpp = None,
    device: Device = "auto",
) -> None:
    """Start napari with the panel docked."""
    from napari_pluto.analysis.resolution import with_given_mpp
    from napari_pluto.project.project import Project
    from napari_pluto.slide.listing import list_slides
    from napari_pluto.slide.opening import open_slide

    listed = with_given_mpp(list_slides(slides or []), mpp, TERMINAL)
    for slide in listed:
        open_slide(slide.path, slide.mpp)  # A bad slide is refused before a window opens.
    if results:
        Project.open(results)
    _launcher().view(listed, results, device)


def _has_display() -> bool:
    return sys.platform != "linux" or any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY"))


def _launcher() -> ModuleType:
    if not _has_display():
        raise PlutoError("There is no display. Use a desktop, or install xvfb and run 'demo --screenshot FILE.png'.")
    try:
        from napari_pluto.plugin.dock import launch
    except ImportError as error:
        raise PlutoError(f"The viewer cannot start ({error}). Install Qt with: pip install 'napari[pyqt6]'") from error
    return launch
