"""The backbone of a head that reads patch tokens: one that is asked for by name, or the one that a card records."""

import math
from pathlib import Path

from timm.models.vision_transformer import VisionTransformer

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.checkpoint import read_checkpoint
from napari_pluto.models.backbone.encoder.network import resized_vit
from napari_pluto.models.backbone.files import canonical_name
from napari_pluto.models.backbone.starting_weights import REPOSITORY, TISSUE, TISSUE_FINGERPRINT
from napari_pluto.models.backbone.vit import Backbone, fingerprint_of, load_backbone
from napari_pluto.models.cards import BackboneRecord
from napari_pluto.progress import SILENT, Progress

_REVISION_LENGTH = 12


def open_backbone(name: str, progress: Progress = SILENT) -> Backbone:
    """`name` is anything that `--backbone` takes."""
    if (name := canonical_name(name)) == REPOSITORY:
        return load_backbone(progress=progress)
    checkpoint = read_checkpoint(name, progress)
    weights, vit = checkpoint.weights, None
    if {"cls_token", "pos_embed", "norm.weight"} <= weights.keys() and not {
        "reg_token",
        "norm_pre.weight",
    } & weights.keys():
        vit = resized_vit(
            checkpoint, weights["patch_embed.proj.weight"].shape[-1], math.isqrt(weights["pos_embed"].shape[1])
        )
    if not isinstance(vit, VisionTransformer) or vit.no_embed_class:
        raise ModelError(
            f"{name} has registers or is no plain ViT, so it serves only tile and MIL heads. Give another."
        )
    # The shipped backbone keeps one fingerprint, though it differs slightly when built on a float16 copy of its start.
    fingerprint = TISSUE_FINGERPRINT if name == TISSUE else fingerprint_of(weights)
    record = BackboneRecord(id=name, revision=fingerprint[:_REVISION_LENGTH], fingerprint=fingerprint)
    return Backbone(vit, record, checkpoint.normalisation.mean, checkpoint.normalisation.std)


def backbone_of(record: BackboneRecord, progress: Progress = SILENT) -> Backbone:
    """Open the backbone that a head's card records, and refuse it if its weights have changed."""
    backbone = open_backbone(record.id, progress)
    may_be_from_float16 = record.id == TISSUE and record.fingerprint != TISSUE_FINGERPRINT
    if may_be_from_float16 and record.fingerprint == fingerprint_of(backbone.vit.state_dict()):
        backbone.record = record  # Some users' heads record the fingerprint of such a copy.
    # The starting weights are checked with the head, since PLUTO_BACKBONE has its own cure.
    if record.id != REPOSITORY and backbone.record.fingerprint != record.fingerprint:
        raise ModelError(
            f"The weights of {Path(record.id).name} are not those that the head was trained on. "
            f"Put those back at {record.id}, or train the head again."
        )
    return backbone
