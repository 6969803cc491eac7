"""Choosing a slide's cell-types head, and reading its last layer. Free of torch."""

from pathlib import Path

from napari_pluto.analysis.stains.estimate import slide_has_dab
from napari_pluto.colours import class_colours
from napari_pluto.models.cards import SHIPPED_DIR, SUFFIX
from napari_pluto.models.cell_types.head import BOTH_STAINS, H_AND_E, KIND, TypesHead, read_types_card
from napari_pluto.progress import SILENT, Progress
from napari_pluto.project.store import SlideStore
from napari_pluto.storage.nuclei.cell_types import CellTypeClassifier
from napari_pluto.wording import valid_unicode

SHIPPED = "cell-types"
IHC = "IHC"
MOSTLY_H_AND_E = "H&E, and a few nuclei of IHC"
"""The stain of a head that was taught on IHC, but with too few clicks to be trusted there."""


def choose_types_head(store: SlideStore, has_dab: bool | None = None, progress: Progress = SILENT) -> tuple[Path, str]:
    """The slide's head, and a note if the project's choice was passed over because it learned another stain.

    If `has_dab` is None, the stain is detected.
    """
    shipped = SHIPPED_DIR / f"{SHIPPED}{SUFFIX}"
    head = store.head(KIND) or shipped
    if head == shipped or KIND in store.entry.settings.heads or not head.is_file():
        return head, ""
    if (named := read_types_card(head).stain) == BOTH_STAINS:
        return head, ""
    # A head that was trained on IHC, or taught on it by an earlier release, names no stain.
    learned = H_AND_E if named == H_AND_E else IHC
    stain = IHC if (slide_has_dab(store, progress) if has_dab is None else has_dab) else H_AND_E
    if learned == stain:
        return head, ""
    return shipped, (
        f"The project's cell types were taught on {learned} and this slide is {stain}, so the shipped types are used. "
        "To use the project's anyway, choose that head for this slide."
    )


def classifier_of(head: TypesHead, name: str) -> CellTypeClassifier:
    card = head.card
    return CellTypeClassifier(
        head=valid_unicode(name),
        head_sha256=head.sha256,
        features=head.features_digest[:12],
        names=card.classes,
        colours=tuple(class_colours(card.classes, card.colours).values()),
        tumour=card.tumour,
        is_from_h_and_e=card.stain in (H_AND_E, MOSTLY_H_AND_E),
        sees_dab=card.tokens.network is not None,
        weight=head.weights["weight"].tolist(),
        bias=head.weights["bias"].tolist(),
    )
