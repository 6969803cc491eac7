"""Saving and loading a nuclei head."""

from pathlib import Path

import torch

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone import Backbone
from napari_pluto.models.cards import HeadCard, damaged_head, read_card
from napari_pluto.models.hover import HoverHead
from napari_pluto.models.weights_file import read_weights, write_weights


def save_head(path: Path, head: HoverHead, card: HeadCard) -> None:
    write_weights(path, {name: tensor.detach().cpu().numpy() for name, tensor in head.state_dict().items()}, card)


def replace_card(path: Path, card: HeadCard) -> None:
    write_weights(path, read_weights(path), card)


def load_head(path: Path, backbone: Backbone) -> tuple[HoverHead, HeadCard]:
    card = read_card(path)
    if card.backbone.fingerprint != backbone.record.fingerprint:
        raise ModelError(
            f"{path.name} works only on the backbone it was trained on, {card.backbone.id} at revision "
            f"{card.backbone.revision[:8]}, and the loaded weights differ. Set PLUTO_BACKBONE to that file."
        )
    head = HoverHead(card.network, card.patch_size, backbone.width)
    try:
        head.load_state_dict({name: torch.tensor(array) for name, array in read_weights(path).items()})
    except RuntimeError as error:
        raise damaged_head(path, ValueError("its weights do not match its card")) from error
    return head.eval(), card
