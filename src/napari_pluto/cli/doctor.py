"""`doctor`: what is installed, which device is used and why, and where the files are."""

import json
import platform
import sys
from importlib import metadata
from typing import Annotated

import typer

from napari_pluto import locations
from napari_pluto.cli.options import AsJson
from napari_pluto.cli.terminal import printable
from napari_pluto.errors import ModelError, one_line
from napari_pluto.log import log_path

_LIBRARIES = ("napari", "timm", "lightning", "numpy", "dask", "zarr", "tifffile", "tiffslide", "openslide-python")


def doctor(
    device: Annotated[str, typer.Option(help="Try this device: cpu, cuda, cuda:N or mps.")] = "auto",
    as_json: AsJson = False,
) -> None:
    """Say what is installed, which device is used and why, how to mend it, and where the log is."""
    facts = {
        "napari-pluto": _version("napari-pluto"),
        "python": f"{platform.python_version()}, {sys.executable}",
        "system": platform.platform(),
        "libraries": ", ".join(f"{name} {_version(name)}" for name in _LIBRARIES),
        **_device_facts(device),
        "backbone": _backbone(),
        "home": str(locations.home()),
        "log": f"{log_path()}{'' if log_path().exists() else ' (nothing is logged yet)'}",
    }
    if as_json:
        print(json.dumps(facts))
    else:
        print("\n".join(printable(f"{name:<14}{text}") for name, text in facts.items() if text))
    raise typer.Exit(1 if facts["error"] else 0)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "is not installed"


def _device_facts(device: str) -> dict[str, str]:
    try:
        import torch
        import torchvision
    except Exception as error:  # A missing system library, or a torchvision for another torch, each fail their own way.
        return {
            "torch": f"{_version('torch')}, with torchvision {_version('torchvision')}",
            "error": f"torch cannot be loaded ({one_line(error)}).",
            "cure": "Install torch and torchvision again, together: see https://pytorch.org/get-started/locally",
        }
    from napari_pluto.models.runtime.diagnosis import diagnose
    from napari_pluto.models.runtime.nvidia import nvidia_cards

    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    facts = {
        "torch": f"{torch.__version__} {build}, with torchvision {torchvision.__version__}",
        "threads": str(torch.get_num_threads()),
        "nvidia": "; ".join(f"{card.name}, driver {card.driver}" for card in nvidia_cards()),
    }
    found = diagnose(device)
    return facts | {"error": found.error, "device": str(found.placement), "why": found.why, "cure": found.cure}


def _backbone() -> str:
    from napari_pluto.models.backbone.starting_weights import find_backbone_file, needs_download

    try:
        return "It is downloaded at the first use." if needs_download() else str(find_backbone_file())
    except ModelError as error:
        return str(error)
