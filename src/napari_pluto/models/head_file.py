"""A head is one safetensors file: its weights, and its card as metadata."""

import hashlib
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save

from napari_pluto.atomic import replacing
from napari_pluto.errors import ModelError
from napari_pluto.models.backbone import Backbone
from napari_pluto.models.cards import CARD_KEY, HeadCard, damaged_head, read_card
from napari_pluto.models.hover import HoverHead

_DIGEST_KEY = "napari_pluto.weights_sha256"


def save_head(path: Path, head: HoverHead, card: HeadCard) -> None:
    _write(path, {name: tensor.detach().cpu().contiguous() for name, tensor in head.state_dict().items()}, card)


def replace_card(path: Path, card: HeadCard) -> None:
    _write(path, load(path.read_bytes()), card)


def _write(path: Path, weights: dict[str, torch.Tensor], card: HeadCard) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(save(weights, metadata={CARD_KEY: card.model_dump_json(), _DIGEST_KEY: _digest(weights)}))


def _digest(weights: dict[str, torch.Tensor]) -> str:
    return hashlib.sha256(b"".join(weights[name].float().numpy().tobytes() for name in sorted(weights))).hexdigest()


def load_head(path: Path, backbone: Backbone) -> tuple[HoverHead, HeadCard]:
    card = read_card(path)
    if card.backbone.fingerprint != backbone.record.fingerprint:
        raise ModelError(
            f"{path.name} works only on the backbone it was trained on, {card.backbone.id} at revision "
            f"{card.backbone.revision[:8]}, and the loaded weights differ. Set PLUTO_BACKBONE to that file."
        )
    head = HoverHead(card.network, card.patch_size, backbone.width)
    try:
        weights = load(path.read_bytes())
        if not all(torch.isfinite(tensor).all() for tensor in weights.values()):
            raise ValueError("some weights are not numbers")
        with safe_open(path, framework="pt") as file:
            if file.metadata().get(_DIGEST_KEY) not in (None, _digest(weights)):
                raise ValueError("its weights have changed since it was written")
        head.load_state_dict(weights)
    except (SafetensorError, ValueError) as error:
        raise damaged_head(path, error) from error
    except RuntimeError as error:
        raise damaged_head(path, ValueError("its weights do not match its card")) from error
    return head.eval(), card
