"""The encoder that a run starts from, and the backbone file that it ends as."""

import json
import math
from dataclasses import replace
from pathlib import Path

import torch
from timm.models.vision_transformer import VisionTransformer

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.checkpoint import Checkpoint, Normalisation, create, read_checkpoint
from napari_pluto.models.backbone.encoder.network import resized_vit
from napari_pluto.models.backbone.files import Json, write_backbone
from pluto_training.pretraining.networks.flexible_vit import FlexibleVit
from pluto_training.pretraining.recipe import SCRATCH, PretrainRecipe

_SCRATCH_ARCHITECTURE = "vit_small_patch16_224"
_SCRATCH_PATCH, _SCRATCH_GRID = 32, 7
"""FlexiViT's sizes for the kernel and the positions, from which all others are resized."""


def starting_encoder(recipe: PretrainRecipe) -> tuple[FlexibleVit, Json]:
    """The encoder to start from, and the timm configuration that builds it again."""
    start = _untrained(recipe) if recipe.start == SCRATCH else read_checkpoint(recipe.start)
    refusal = ModelError(f"{start.name} is no plain ViT with a class token and learnt positions. Start from another.")
    if "pos_embed" not in start.weights or "cls_token" not in start.weights or "norm.weight" not in start.weights:
        raise refusal
    # What the file cannot state, such as a norm's epsilon, is not trained with either.
    arguments = {name: value for name, value in start.arguments.items() if name != "norm_layer"}
    patch_size, grid = (
        start.weights["patch_embed.proj.weight"].shape[-1],
        math.isqrt(start.weights["pos_embed"].shape[1]),
    )
    trained_with = arguments | {"drop_path_rate": recipe.network.drop_path}
    weights = {name: tensor.clone() for name, tensor in start.weights.items()}
    vit = resized_vit(replace(start, arguments=trained_with, weights=weights), patch_size, grid)
    if not isinstance(vit, VisionTransformer):
        raise refusal
    stated = {name: value for name, value in arguments.items() if isinstance(value, str | int | float)}
    config = {
        "architecture": start.architecture,
        "model_args": stated | {"patch_size": patch_size, "img_size": patch_size * grid, "depth": start.depth},
        "pretrained_cfg": start.normalisation.model_dump(),
        "usual_patch_size": min(recipe.views.patch_sizes, key=lambda size: abs(size - recipe.probe.patch_size)),
    }
    return FlexibleVit(vit.requires_grad_(), start.normalisation), config


def _untrained(recipe: PretrainRecipe) -> Checkpoint:
    network = recipe.network
    arguments = {"embed_dim": network.width, "depth": network.depth, "num_heads": network.attention_heads}
    sizes = {"patch_size": _SCRATCH_PATCH, "img_size": _SCRATCH_PATCH * _SCRATCH_GRID, "num_classes": 0}
    weights = create(_SCRATCH_ARCHITECTURE, **arguments, **sizes).state_dict()
    return Checkpoint(SCRATCH, _SCRATCH_ARCHITECTURE, arguments, weights, Normalisation())


def save_encoder(path: Path, encoder: FlexibleVit, config: Json, recipe: PretrainRecipe, step: int) -> None:
    """The file records how it was made, but holds no local paths."""
    made = json.loads(
        recipe.model_dump_json(exclude={"probe": {"train", "validation"}, "train": {"__all__": {"path"}}})
    )
    made["start"] = Path(recipe.start).name if Path(recipe.start).is_absolute() else recipe.start
    weights = {name: tensor.to("cpu", torch.float32).numpy() for name, tensor in encoder.vit.state_dict().items()}
    write_backbone(path, weights, config | {"pretraining": {"step": step, "recipe": made}})
