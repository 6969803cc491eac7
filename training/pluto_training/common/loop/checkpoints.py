"""A run's whole state in one safetensors file, so that resuming loads no pickle."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.optim import Optimizer

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, is_out_of_memory, one_line

FORMAT_VERSION = "1"


def save_checkpoint(
    path: Path, models: Mapping[str, nn.Module], optimizers: Sequence[Optimizer], progress: dict[str, Any]
) -> None:
    tensors = {f"{name}/{key}": value for name, model in models.items() for key, value in model.state_dict().items()}
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer{number}/{index}/{key}": value for key, value in state.items()}
    metadata = {"format_version": FORMAT_VERSION, "progress": json.dumps(progress)}
    with replacing(path) as scratch:
        scratch.write_bytes(save({key: value.cpu().contiguous() for key, value in tensors.items()}, metadata))


def load_checkpoint(path: Path, models: Mapping[str, nn.Module], optimizers: Sequence[Optimizer]) -> dict[str, Any]:
    """Restore the models and optimizers in place, and return the saved progress."""
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
        if metadata.get("format_version") != FORMAT_VERSION:
            raise ValueError("another version of napari-pluto wrote it")
        parts = _by_prefix(load_file(path))
        for name, model in models.items():
            model.load_state_dict(parts[name])
        for number, optimizer in enumerate(optimizers):
            # Copied, or the optimizer would keep the file mapped, and Windows would refuse the next checkpoint.
            own = {key: tensor.clone() for key, tensor in parts[f"optimizer{number}"].items()}
            state = {int(index): values for index, values in _by_prefix(own).items()}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return json.loads(metadata["progress"])
    except (SafetensorError, ValueError, KeyError, RuntimeError) as error:
        if is_out_of_memory(error):  # The file is not at fault.
            raise
        raise PlutoError(f"{path} cannot be resumed ({one_line(error)[:80]}). Delete it to start again.") from error


def _by_prefix(tensors: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        prefix, rest = name.split("/", 1)
        parts[prefix][rest] = tensor
    return parts
