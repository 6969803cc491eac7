"""A head that types nuclei: its card, its file, and its two layers. Free of torch.

The first layer turns the backbone's tokens at a nucleus into a few features, which are stored. The second turns those
into a type, and is all that teaching changes.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Final, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from napari_pluto.arrays import Floats
from napari_pluto.models.cards import BackboneRecord, Card, Record, damaged_head, file_digest, parse_card
from napari_pluto.models.weights_file import Weights, read_weights, write_weights

KIND: Final = "cell-types"
MAX_TYPES = 32
MAX_NAME = 60
FEATURES = 128
H_AND_E = "H&E"

Byte = Annotated[int, Field(ge=0, le=255)]


class TokenSettings(Record):
    mpp: float = Field(0.5, ge=0.05, le=4)
    patch_size: int = Field(16, ge=8, le=64, multiple_of=2)
    blocks: tuple[Annotated[int, Field(ge=1, le=64)], ...] = Field((4, 6, 8), min_length=1, max_length=8)
    """The backbone blocks whose tokens are read. Later ones are not run."""
    context_um: tuple[Annotated[float, Field(ge=1, le=1000)], ...] = Field((10, 32), max_length=4)
    """Beside a nucleus's own token, those around it are averaged under Gaussians this wide."""

    @property
    def groups(self) -> int:
        """How many tokens, or means of them, describe a nucleus."""
        return len(self.blocks) * (1 + len(self.context_um))


class TypesCard(Card):
    kind: Literal["cell-types"] = KIND
    classes: tuple[Annotated[str, Field(min_length=1, max_length=MAX_NAME)], ...] = Field(
        min_length=2, max_length=MAX_TYPES
    )
    tumour: str = ""
    """The class whose share of positive cells is a Ki-67 index, if any."""
    colours: dict[str, tuple[Byte, Byte, Byte]] = Field(default_factory=dict)
    stain: str = ""
    """What it has learned on, if that is known."""
    tokens: TokenSettings = TokenSettings()
    backbone: BackboneRecord

    def details(self) -> dict[str, str]:
        works_at = f"{self.tokens.mpp:g} mpp, patch {self.tokens.patch_size}, on {self.backbone.id}"
        return {"classes": ", ".join(self.classes), "tumour": self.tumour, "works at": works_at}

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("two classes have one name")
        if self.tumour not in ("", *self.classes):
            raise ValueError("its tumour is none of its classes")
        return self


@dataclass(frozen=True, eq=False)
class TypesHead:
    card: TypesCard
    weights: Weights
    """`project` (FEATURES, D) and `shift` (FEATURES,); then `weight` (C, FEATURES) and `bias` (C,)."""
    sha256: str = ""
    """Of the file that it was read from."""

    @cached_property
    def features_digest(self) -> str:
        """The same for heads that can share stored features."""
        settings = f"{self.card.backbone.fingerprint}{self.card.tokens.model_dump_json()}".encode()
        return hashlib.sha256(settings + self._project.tobytes() + self.weights["shift"].tobytes()).hexdigest()

    @cached_property
    def _project(self) -> Floats:
        return self.weights["project"].astype(np.float32)

    def features(self, tokens: Floats) -> NDArray[np.int8]:
        """(N, FEATURES) from (N, D) tokens."""
        exact = tokens.astype(np.float32, copy=False) @ self._project.T + self.weights["shift"]
        return np.rint(exact).clip(-127, 127).astype(np.int8)


def save_types_head(path: Path, head: TypesHead) -> None:
    write_weights(path, head.weights, head.card)


def read_types_card(path: Path) -> TypesCard:
    return parse_card(path, TypesCard, (KIND,))


def load_types_head(path: Path) -> TypesHead:
    card, weights = read_types_card(path), read_weights(path)
    count, width = len(card.classes), np.size(weights.get("project", ())) // FEATURES
    shapes = {"project": (FEATURES, width), "shift": (FEATURES,), "weight": (count, FEATURES), "bias": (count,)}
    if {name: array.shape for name, array in weights.items()} != shapes or width % card.tokens.groups:
        raise damaged_head(path, ValueError("its weights do not match its card"))
    return TypesHead(card, weights, file_digest(path))
