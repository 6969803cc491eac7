"""Making, saving and loading a head that outlines objects."""

from pathlib import Path
from typing import TypeAlias

import torch

from napari_pluto.errors import ModelError
from napari_pluto.models.backbone.vit import Backbone
from napari_pluto.models.cards import damaged_head
from napari_pluto.models.instances.card import (
    HeadCard,
    HoverSettings,
    MaskRcnnSettings,
    read_card,
    require_architecture,
)
from napari_pluto.models.instances.detector import Detector
from napari_pluto.models.instances.hover import HoverHead
from napari_pluto.models.weights_file import read_weights, write_weights

InstanceHead: TypeAlias = HoverHead | Detector


def new_head(card: HeadCard, backbone: Backbone) -> InstanceHead:
    """The untrained head that a card describes. It holds none of the backbone's weights."""
    if isinstance(card.network, HoverSettings):
        return HoverHead(card.network, card.patch_size, backbone.width, len(card.classes))
    # Both are slow to import, and the second is an extra.
    if isinstance(card.network, MaskRcnnSettings):
        from napari_pluto.models.instances.mask_rcnn import MaskRcnnHead

        return MaskRcnnHead(card.network, card.patch_size, backbone.width, len(card.classes))
    require_architecture(card.architecture)
    from napari_pluto.models.instances.mask2former import Mask2FormerHead

    return Mask2FormerHead(card.network, card.patch_size, backbone.width, len(card.classes))


def save_head(path: Path, head: InstanceHead, card: HeadCard) -> None:
    write_weights(path, {name: tensor.detach().cpu().numpy() for name, tensor in head.state_dict().items()}, card)


def replace_card(path: Path, card: HeadCard) -> None:
    write_weights(path, read_weights(path), card)


def load_head(path: Path, backbone: Backbone) -> tuple[InstanceHead, HeadCard]:
    card = read_card(path)
    if card.backbone.fingerprint != backbone.record.fingerprint:
        raise ModelError(
            f"{path.name} works only on the backbone it was trained on, {card.backbone.id} at revision "
            f"{card.backbone.revision[:8]}, and the loaded weights differ. Load those, and check PLUTO_BACKBONE."
        )
    head = new_head(card, backbone)
    try:
        head.load_state_dict({name: torch.tensor(array) for name, array in read_weights(path).items()})
    except RuntimeError as error:
        raise damaged_head(path, ValueError("its weights do not match its card")) from error
    return head.eval(), card
