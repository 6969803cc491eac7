"""Finding a cell-types head, and its last layer in the form that results take. Free of torch."""

import os
from pathlib import Path

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import find_head, head_kind, read_card
from napari_pluto.models.types_head import H_AND_E, KIND, TypesHead, read_types_card
from napari_pluto.results.stored_types import Typing, head_name, type_colours

SHIPPED = "cell-types"
IHC = "IHC"
MOSTLY_H_AND_E = "H&E, and a few nuclei of IHC"
"""The stain of a head that was taught on IHC, but with too few clicks to be trusted there."""


def heads_for(head: str | os.PathLike[str], types: str | os.PathLike[str] | None) -> tuple[Path, Path | None]:
    """The head that outlines, and the one that types. A cell-types `head` stands for itself on the shipped nuclei."""
    outlining = find_head(os.fspath(head))
    if types is None and head_kind(outlining) == KIND:
        outlining, types = find_head("nuclei"), outlining
    kind = read_card(outlining).kind
    if types is None:
        return outlining, None
    if kind != "nuclei":
        raise PlutoError(f"{outlining.stem} finds {kind}, and only nuclei have cell types. Give a nuclei head.")
    read_types_card(typing := find_head(os.fspath(types)))
    return outlining, typing


def is_for_ihc(head: Path) -> bool:
    """Heads that were taught or trained on IHC may name no stain, so any that does not name H&E counts."""
    return read_types_card(head).stain != H_AND_E


def typing_of(head: TypesHead, name: str) -> Typing:
    card = head.card
    return Typing(
        head=head_name(name),
        head_sha256=head.sha256,
        features=head.features_digest[:12],
        names=card.classes,
        colours=tuple(type_colours(card.classes, card.colours).values()),
        tumour=card.tumour,
        is_from_h_and_e=card.stain in (H_AND_E, MOSTLY_H_AND_E),
        weight=head.weights["weight"].tolist(),
        bias=head.weights["bias"].tolist(),
    )
