"""Which device a model would run on, why, and how to get a faster one."""

import shlex
import sys
from dataclasses import dataclass, replace

import torch

from napari_pluto.errors import ModelError
from napari_pluto.models.runtime.device import device_fault, device_label, find_device, listed_gpus
from napari_pluto.models.runtime.fallback import Placement, latest_placement, placements
from napari_pluto.models.runtime.nvidia import NEWEST_DRIVER_NEEDED, NvidiaCard, are_cards_hidden, nvidia_cards


@dataclass(frozen=True)
class Diagnosis:
    placement: Placement
    why: str
    cure: str
    """Empty if there is nothing to mend."""
    gpus: dict[str, str]
    """The label of each GPU that torch sees, by the name that chooses it."""
    error: str = ""
    """Why the named device cannot be used. The other fields then describe `auto`."""


def diagnose(name: str = "auto") -> Diagnosis:
    """If a model has been loaded on that device, this tells where it really runs."""
    try:
        choice = find_device(name)
    except ModelError as error:
        return replace(diagnose(), error=str(error))
    reasons, cure = list(choice.passed_over), ""
    for placement in placements(choice.device, allows_int8=True):
        if placement.device.type == "cpu" or not (fault := device_fault(placement.device, placement.dtype)):
            break
        reasons.append(f"{placement} {fault}.")
    if name.strip().lower() != "auto":
        reasons.append("It was chosen.")
    elif choice.device.type != "cpu":
        reasons.append("It is the first GPU that passed a trial of small kernels.")
    elif nvidia_cards() and are_cards_hidden():
        reasons, cure = ["CUDA_VISIBLE_DEVICES hides every card."], "Unset CUDA_VISIBLE_DEVICES."
    elif nvidia_cards():
        cure = _cure(max(nvidia_cards(), key=lambda card: card.capability))
    elif not reasons:
        reasons = ["No NVIDIA driver answers, and torch sees no other GPU."]
    if latest := latest_placement(name):
        placement, reasons = latest[0], latest[1] or reasons
    return Diagnosis(placement, " ".join(reasons), cure, {str(gpu): device_label(gpu) for gpu in listed_gpus()})


def _cure(card: NvidiaCard) -> str:
    if card.is_too_old:
        return "There is none, since no supported version of torch runs on this card."
    if card.build is None:
        return f"Update the NVIDIA driver from {card.driver} to {NEWEST_DRIVER_NEEDED} or later, and run this again."
    installed = f"cu{(torch.version.cuda or '').replace('.', '')}"
    if installed == card.build or installed[:4] == card.build[:4] == "cu13":  # All CUDA 13 builds suit the same cards.
        return "This torch suits the card. Close what else uses it, or restart the computer, or update its driver."
    return (
        f"{_python()} -m pip install --force-reinstall torch torchvision "
        f"--index-url https://download.pytorch.org/whl/{card.build}"
    )


def _python() -> str:
    if sys.platform == "win32":  # No way of quoting a program's path suits both cmd and PowerShell.
        return "python" if " " in sys.executable else sys.executable
    return shlex.quote(sys.executable)
