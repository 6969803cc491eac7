"""Reading any ViT's files as timm's weights and arguments, with the normalisation that it was trained on."""

import math
import pickle
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import timm
import torch
from pydantic import BaseModel, Field, FiniteFloat
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers.mlp import SwiGLUPacked
from torch import Tensor, nn

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone import starting_weights
from napari_pluto.models.backbone.difference import restored
from napari_pluto.models.backbone.files import (
    DIFFERENCE_KEY,
    PYTORCH_WEIGHTS,
    BackboneFiles,
    Json,
    damaged_backbone,
    find_files,
)
from napari_pluto.models.backbone.vit import fingerprint_of, load_backbone, to_timm
from napari_pluto.models.backbone.weightless import weightless
from napari_pluto.progress import SILENT, Progress
from napari_pluto.wording import option

_PLAIN = "vit_base_patch16_224"
_STARTING_WIDTH = 384
_USUAL_HEADS = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16, 1536: 24}
_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_NOT_THE_BACKBONE = re.compile(r"(head|head_dist|classifier|pooler|decoder)\.")

_Positive = Annotated[FiniteFloat, Field(gt=0)]
Weights = dict[str, Tensor]


class Normalisation(BaseModel):
    """The mean and standard deviation of each channel, for pixels from 0 to 1."""

    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = IMAGENET_DEFAULT_MEAN
    std: tuple[_Positive, _Positive, _Positive] = IMAGENET_DEFAULT_STD


@dataclass(frozen=True)
class Checkpoint:
    name: str
    architecture: str
    arguments: Json
    weights: Weights
    normalisation: Normalisation
    usual_patch_size: int | None = None
    """The default patch size of a backbone that was pretrained at several."""

    @property
    def depth(self) -> int:
        return len({name.split(".")[1] for name in self.weights if name.startswith("blocks.")})


def create(architecture: str, **arguments: Any) -> Any:
    """Unlike `timm.create_model`, this takes no argument that opens a file or an address."""
    return timm.model_entrypoint(architecture)(pretrained=False, **arguments)


def create_empty(architecture: str, **arguments: Any) -> Any:
    """A network whose weights have no memory. Initialising them would be slow, and would import torch's compiler."""
    with weightless():
        return create(architecture, **arguments | ({"weight_init": "skip"} if _is_plain(architecture) else {}))


def _is_plain(architecture: str) -> bool:
    return architecture in timm.list_models(module="vision_transformer")


def read_checkpoint(backbone: str, progress: Progress = SILENT) -> Checkpoint:
    if backbone == starting_weights.REPOSITORY:
        pinned = load_backbone(progress=progress)
        if pinned.record.fingerprint != starting_weights.FINGERPRINT:
            raise ModelError(
                f"PLUTO_BACKBONE or the hub's cache holds other weights than {starting_weights.URL}. Replace them, and "
                f"give other backbones with {option('backbone')}."
            )
        return Checkpoint(backbone, "vit_small_patch14_dinov2", {}, pinned.vit.state_dict(), Normalisation())
    files = find_files(backbone, progress)
    try:
        stored = {name: tensor for path in files.weights for name, tensor in _load(path).items()}
        if DIFFERENCE_KEY in files.config:
            start = read_checkpoint(starting_weights.REPOSITORY, progress).weights
            arrays = ({name: tensor.numpy() for name, tensor in each.items()} for each in (stored, start))
            stored = {name: torch.from_numpy(array) for name, array in restored(*arrays).items()}
        return _interpret(files, stored, progress)
    except KeyError as error:
        raise damaged_backbone(files.name, ValueError(f"it lacks {error}")) from error
    except (SafetensorError, OSError, ValueError, TypeError, AttributeError, IndexError, RuntimeError) as error:
        raise damaged_backbone(files.name, error) from error


def _load(path: Path) -> Weights:
    if path.name != PYTORCH_WEIGHTS:
        # Copied, since Windows cannot replace a file that a loaded model keeps mapped.
        return {name: tensor.clone() for name, tensor in load_file(path).items()}
    try:
        # This reader builds tensors and plain containers, and refuses whatever else a pickle asks for.
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, EOFError) as error:
        raise ModelError(
            f"{path} is damaged or holds more than tensors, so it is not loaded. Ask for a .safetensors file."
        ) from error


def _interpret(files: BackboneFiles, stored: Weights, progress: Progress) -> Checkpoint:
    weights = {name: tensor for name, tensor in to_timm(stored).items() if not _NOT_THE_BACKBONE.match(name)}
    if "patch_embed.proj.weight" not in weights or any(name.startswith("patch_embed.backbone") for name in weights):
        raise ModelError(f"{files.name} is not a plain ViT in timm's or transformers' layout. Give one that is.")
    if not all(tensor.sum().isfinite() for tensor in weights.values()):
        raise ValueError("some weights are not numbers")
    if "register_tokens" in weights:
        # DINOv2 gives its registers no position, which timm allows only if the class token has none either.
        first, rest = weights["pos_embed"].tensor_split([1], dim=1)
        weights.update(reg_token=weights.pop("register_tokens"), cls_token=weights["cls_token"] + first, pos_embed=rest)

    if "architecture" in files.config:
        architecture, stated, normalisation = _timm_config(files)
    elif files.config:
        architecture, (stated, normalisation) = _PLAIN, _transformers_config(files)
    else:
        architecture, stated, normalisation = _PLAIN, {}, None
    arguments = _arguments(files.name, architecture, stated, weights)
    if normalisation is None and not _are_starting_weights(weights):
        progress.warn(
            f"{files.name} does not say how to normalise pixels, so ImageNet's mean and deviation are used. If its "
            "model card gives others, load it from a folder whose config.json or preprocessor_config.json states them."
        )
    usual_patch_size = int(files.config.get("usual_patch_size", 0)) or None
    return Checkpoint(files.name, architecture, arguments, weights, normalisation or Normalisation(), usual_patch_size)


def _are_starting_weights(weights: Weights) -> bool:
    """Meta's DINOv2 takes ImageNet's normalisation, but many pathology models of the same architecture do not."""
    is_small = len(weights["patch_embed.proj.weight"]) == _STARTING_WIDTH  # Spares hashing gigabytes.
    return is_small and fingerprint_of(weights) == starting_weights.FINGERPRINT


def _timm_config(files: BackboneFiles) -> tuple[str, Json, Normalisation | None]:
    architecture = str(files.config["architecture"]).split(".")[0]
    if not timm.is_model(architecture):
        raise ModelError(f"{files.name} is a {architecture[:60]!r}, which this timm does not know. Upgrade timm.")
    inputs = files.config.get("pretrained_cfg", files.config)
    normalisation = Normalisation(mean=inputs["mean"], std=inputs["std"]) if "mean" in inputs else None
    stated = {name: value for name, value in (files.config.get("model_args") or {}).items() if value is not None}
    return architecture, stated, normalisation


def _transformers_config(files: BackboneFiles) -> tuple[Json, Normalisation | None]:
    config, inputs = files.config, files.preprocessor
    is_dinov2 = config["model_type"].startswith("dinov2")
    activation = "silu" if config.get("use_swiglu_ffn") else config.get("hidden_act", "gelu")
    stated = {
        "depth": config.get("num_hidden_layers", 12),
        "num_heads": config.get("num_attention_heads", 12),
        "act_layer": _ACTIVATIONS.get(activation, activation),
        "norm_layer": partial(nn.LayerNorm, eps=float(config.get("layer_norm_eps", 1e-6 if is_dinov2 else 1e-12))),
    }
    if not inputs:
        return stated, None
    mean, std = (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD) if is_dinov2 else (0.5, 0.5)
    mean, std = (
        (inputs.get("image_mean", mean), inputs.get("image_std", std)) if inputs.get("do_normalize", True) else (0, 1)
    )
    white = 255 * (inputs.get("rescale_factor", 1 / 255) if inputs.get("do_rescale", True) else 1)
    means, stds = ((torch.tensor(each, dtype=torch.float64) / white).expand(3).tolist() for each in (mean, std))
    return stated, Normalisation(mean=means, std=stds)


def _arguments(name: str, architecture: str, stated: Json, weights: Weights) -> Json:
    """timm's arguments. Those that a configuration leaves out, as UNI's and Virchow's do, follow from the shapes."""
    if not _is_plain(architecture) or "blocks.0.mlp.fc1.weight" not in weights:
        return stated
    hidden, width = weights["blocks.0.mlp.fc1.weight"].shape
    shown: Json = {
        "embed_dim": width,
        "mlp_ratio": (hidden + 0.5) / width,  # timm rounds the product down.
        "init_values": float("blocks.0.ls1.gamma" in weights),
        "qkv_bias": "blocks.0.attn.qkv.bias" in weights,
        "class_token": "cls_token" in weights,
        "reg_tokens": weights["reg_token"].shape[1] if "reg_token" in weights else 0,
        "fc_norm": "fc_norm.weight" in weights,
        "pre_norm": "norm_pre.weight" in weights,
    }
    if "pos_embed" in weights:
        patches = weights["pos_embed"].shape[1] - shown["class_token"] - shown["reg_tokens"]
        shown["no_embed_class"] = math.isqrt(patches) ** 2 != patches
    if not shown["class_token"]:
        shown["global_pool"] = "map" if "attn_pool.latent" in weights else "avg"
    if "num_heads" not in stated and width != create_empty(architecture, depth=1).embed_dim:
        if width not in _USUAL_HEADS:
            raise ModelError(f"{name} does not say how many attention heads it has. Put its config.json beside it.")
        shown["num_heads"] = _USUAL_HEADS[width]
    if weights["blocks.0.mlp.fc2.weight"].shape[1] * 2 == hidden:
        return shown | {"act_layer": nn.SiLU} | stated | {"mlp_layer": SwiGLUPacked}
    return shown | stated
