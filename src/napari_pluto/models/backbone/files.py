"""Finding a backbone's weights and configuration, on the hub or on disk. Free of torch; no code is ever fetched."""

import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any

from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from napari_pluto import locations
from napari_pluto.atomic import replacing
from napari_pluto.errors import ModelError, one_line
from napari_pluto.models.backbone.starting_weights import download_bar
from napari_pluto.models.cards import CARD_KEY, SHIPPED_DIR, SUFFIX, file_digest
from napari_pluto.models.weights_file import Weights
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import option

CONFIG_KEY = "napari_pluto.backbone"
"""The key in a weights file's metadata that holds timm's config.json, with a `format_version`."""
DIFFERENCE_KEY = "difference_from"
"""If the configuration has this key, the file holds only a difference from the starting weights."""
FORMAT_VERSION = 2
_WHOLE_VERSION = 1
"""A file of whole weights is written at this version, so that older releases can read it."""
PYTORCH_WEIGHTS = "pytorch_model.bin"

_SHIPPED_DIR = SHIPPED_DIR / "backbones"
_WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_TRANSFORMERS_TYPES = ("vit", "vit_mae", "vit_msn", "dinov2", "dinov2_with_registers")
_MAX_CONFIG_BYTES = 20_000_000
_FORMS = "Give a ViT's hub id, its timm name, or its folder or .safetensors file."

Json = dict[str, Any]
_Fetch = Callable[[str], Path | None]


@dataclass(frozen=True)
class BackboneFiles:
    name: str
    weights: tuple[Path, ...]
    config: Json
    """timm's or transformers' config.json. It is empty for a bare file of weights."""
    preprocessor: Json

    @property
    def lacks_preprocessor(self) -> bool:
        """Whether it is in transformers' layout, without the one file there that says how to normalise pixels."""
        return bool(self.config) and "architecture" not in self.config and not self.preprocessor

    def identity(self) -> str:
        """A hash of the weights and configuration. It is the same for a hub repository and a copy of it."""
        digests = [*map(_digest, self.weights)]
        return hashlib.sha256(
            json.dumps([digests, self.config, self.preprocessor], sort_keys=True).encode()
        ).hexdigest()


def _digest(path: Path) -> str:
    # The hub's cache names a large file by its SHA-256, which spares reading gigabytes.
    target = path.resolve()
    return target.name if target.parent.name == "blobs" and len(target.name) == 64 else file_digest(path)


def list_backbones() -> list[Path]:
    """The shipped backbones, then the user's."""
    return [path for folder in (_SHIPPED_DIR, locations.backbones_dir()) for path in sorted(folder.glob(f"*{SUFFIX}"))]


def canonical_name(backbone: str) -> str:
    """One spelling for each backbone: a shipped one's name, an absolute path, a hub id, or a timm name with no tag."""
    if backbone.startswith("imported:"):  # Features from another tool, which no backbone here computes.
        return backbone
    if named := next((path for path in list_backbones() if path.stem == backbone.strip()), None):
        return named.stem if named.parent == _SHIPPED_DIR else str(named.absolute())
    if _is_path(backbone):
        return str(Path(backbone).expanduser().absolute())
    name = re.sub(r"^(hf[-_]hub:|https://huggingface\.co/)", "", backbone.strip()).rstrip("/")
    return f"timm/{name}" if "." in name and "/" not in name else name


def _is_path(backbone: str) -> bool:
    looks_like_one = re.search(r"^[./~\\]|^\w:[/\\]|\.(safetensors|bin|pth?|ckpt)$", backbone)
    return bool(looks_like_one) or (0 < len(backbone) < 256 and Path(backbone).exists())


def find_files(backbone: str, progress: Progress = SILENT) -> BackboneFiles:
    """Cached files are used without asking the hub for newer ones, so stored embeddings stay valid."""
    name = canonical_name(backbone)
    if (shipped := _SHIPPED_DIR / f"{name}{SUFFIX}") in list_backbones() and name == shipped.stem:
        return BackboneFiles(name, (shipped,), _own_config(shipped), {})
    if not _is_path(name):
        return _repository(name, partial(_from_hub, name if "/" in name else _default_tag(name), progress))
    path = Path(name)
    if path.is_dir():
        return _repository(name, partial(_from_folder, path))
    if not path.is_file():
        # A head from another machine names a path there. Its card makes sure that these are the same weights.
        if not (kept := locations.backbones_dir() / PureWindowsPath(name).name).is_file():
            raise ModelError(f"There is no backbone at {path}, nor at {kept}. {_FORMS}")
        path = kept
    if path.name == PYTORCH_WEIGHTS and (path.parent / "config.json").is_file():
        return _repository(name, partial(_from_folder, path.parent), path)
    if path.suffix.lower() != SUFFIX:
        raise ModelError(
            f"{path.name} is no .safetensors file, and other checkpoints can run code. If you trust it, save its "
            "state dict with safetensors.torch.save_file."
        )
    if config := _own_config(path):
        return BackboneFiles(name, (path,), config, {})
    if {"architecture", "model_type"} & _read_json(_from_folder(path.parent, "config.json")).keys():
        return _repository(name, partial(_from_folder, path.parent), path)
    return BackboneFiles(name, (path,), {}, {})


def _repository(name: str, fetch: _Fetch, weights: Path | None = None) -> BackboneFiles:
    config = _read_json(fetch("config.json"))
    if not config:
        raise ModelError(f"{name} has no config.json, so it is no timm or transformers model. {_FORMS}")
    # Settled before gigabytes of weights are fetched.
    kind = str(config.get("architecture") or config.get("model_type") or "model of an unknown kind")
    is_timm = "architecture" in config
    if not (re.match(r"(flexi)?vit_|deit|eva", kind) if is_timm else kind in _TRANSFORMERS_TYPES):
        raise ModelError(f"{name} is a {kind[:60]!r}, not a plain ViT or DINOv2. {_FORMS}")
    preprocessor = {} if is_timm else _read_json(fetch("preprocessor_config.json"))
    return BackboneFiles(name, (weights,) if weights else _weights(name, fetch), config, preprocessor)


def _weights(name: str, fetch: _Fetch) -> tuple[Path, ...]:
    if whole := fetch(_WEIGHTS):
        return (whole,)
    shards = _read_json(fetch(_SHARD_INDEX)).get("weight_map")
    names = sorted({Path(str(shard)).name for shard in shards.values()}) if isinstance(shards, dict) else []
    found = {file: fetch(file) for file in names or [PYTORCH_WEIGHTS]}
    if missing := [file for file, path in found.items() if not path]:
        raise ModelError(f"{name} has no {missing[0] if names else _WEIGHTS}. {_FORMS}")
    return tuple(filter(None, found.values()))


def _from_folder(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).is_file() else None


def _from_hub(repository: str, progress: Progress, file: str) -> Path | None:
    try:
        if (cached := try_to_load_from_cache(repository, file)) is not None:
            return Path(cached) if isinstance(cached, str) else None  # It also remembers what is not there.
        return Path(hf_hub_download(repository, file, tqdm_class=download_bar(progress)))
    except hub_errors.RemoteEntryNotFoundError:
        return None
    except hub_errors.GatedRepoError as error:
        raise ModelError(
            f"{repository} is gated. Ask for access at https://huggingface.co/{repository}, then run 'hf auth login'."
        ) from error
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError) as error:
        raise ModelError(
            f"There is no backbone '{repository}' on disk or on the hub. Check the name, or if it is private, "
            "run 'hf auth login'."
        ) from error
    except Exception as error:  # The hub's errors share no base class with its HTTP library's.
        raise ModelError(
            f"{repository} could not be downloaded ({type(error).__name__}). Check the name and the connection, or "
            f"run 'hf download {repository} --local-dir FOLDER' on another machine and give that folder."
        ) from error


@cache
def _default_tag(architecture: str) -> str:
    """The hub repository of a timm name with no tag. It runs in a child process, since timm can crash a viewer."""
    code = "import sys, timm; print(timm.get_pretrained_cfg(sys.argv[1]).hf_hub_id or '')"
    command = [sys.executable, "-P", "-c", code, architecture]
    answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not answer.stdout.strip():
        raise ModelError(f"There is no backbone '{architecture}' on disk or among timm's pretrained ones. {_FORMS}")
    return answer.stdout.strip()


def write_backbone(path: Path, weights: Weights, config: Json) -> None:
    """Write the weights and their configuration, which is in timm's form, as one file."""
    version = FORMAT_VERSION if DIFFERENCE_KEY in config else _WHOLE_VERSION
    with replacing(path) as scratch:
        scratch.write_bytes(save(weights, {CONFIG_KEY: json.dumps(config | {"format_version": version})}))


def damaged_backbone(name: object, error: Exception) -> ModelError:
    return ModelError(f"{name} is a damaged backbone ({one_line(error)[:200]}). Copy or download it again.")


def _own_config(path: Path) -> Json:
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
        if CARD_KEY in metadata:
            raise ModelError(f"{path.name} is a head, not a backbone. Give it with {option('head')}.")
        config = _json_object(metadata.get(CONFIG_KEY, "{}"))
        if config.get("format_version", 0) > FORMAT_VERSION:
            raise ModelError(f"{path.name} was written by a newer napari-pluto. Upgrade to use it.")
        return config
    except (SafetensorError, OSError, ValueError, TypeError, RecursionError) as error:
        raise damaged_backbone(path, error) from error


def _read_json(path: Path | None) -> Json:
    if path is None:
        return {}
    try:
        if path.stat().st_size > _MAX_CONFIG_BYTES:
            raise ValueError("it is too large for a configuration")
        return _json_object(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"{path} cannot be read ({one_line(error)}). Copy or download it again.") from error


def _json_object(text: str | bytes) -> Json:
    if not isinstance(content := json.loads(text), dict):
        raise ValueError("it holds no JSON object")
    return content
