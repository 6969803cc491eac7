"""A head that types nuclei: its card, its file, and its two layers. Free of torch.

The first layer turns the backbone's tokens at a nucleus into a few features, which are stored. The second turns those
into a type, and is all that teaching changes.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Final, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.models.cards import BackboneRecord, Card, Record, damaged_head, file_digest, parse_card
from napari_pluto.models.weights_file import Weights, read_weights, write_weights

KIND: Final = "cell-types"
MAX_TYPES = 32
MAX_NAME = 60
FEATURES = 128
H_AND_E, BOTH_STAINS = "H&E", "H&E and IHC"
NETWORK_PREFIX = "network."
APPEARANCE = ("ihc", "brown")
"""A network's last features: how sure it is that the tissue is IHC, and that the nucleus has DAB."""

Read = Callable[[int, int, int, int], Pixels]
"""Gives the pixels from a left and top to a right and bottom, which are all within the image."""

Byte = Annotated[int, Field(ge=0, le=255)]
Width = Annotated[int, Field(ge=4, le=1024)]


class NetworkSettings(Record):
    types: int = Field(3, ge=2, le=MAX_TYPES)
    """How many it was trained to tell apart. A taught head may have others."""
    window: int = Field(96, ge=32, le=480, multiple_of=32)
    """The side in pixels of the squares within which tokens attend to each other."""
    widths: tuple[Width, Width, Width, Width] = (24, 48, 96, 128)
    """Channels at strides of 2, 4, 8 and 16."""
    context: int = Field(1, ge=1, le=8)
    """Pairs of layers at the coarsest stride, each of which sees 32 pixels further."""


class TokenSettings(Record):
    mpp: float = Field(0.5, ge=0.05, le=4)
    patch_size: int = Field(16, ge=8, le=64, multiple_of=2)
    blocks: tuple[Annotated[int, Field(ge=1, le=64)], ...] = Field((4, 6, 8), min_length=1, max_length=8)
    """The backbone blocks whose tokens are read. Later ones are not run."""
    context_um: tuple[Annotated[float, Field(ge=1, le=1000)], ...] = Field((10, 32), max_length=4)
    """Beside a nucleus's own token, those around it are averaged under Gaussians this wide."""
    network: NetworkSettings | None = None
    """A trained network that describes a nucleus, in place of its own token and those means."""

    @model_validator(mode="after")
    def _suits_network(self) -> Self:
        if self.network and (self.patch_size != 16 or self.context_um):
            raise ValueError("a network needs a patch_size of 16 and an empty context_um")
        return self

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
    """`project` (FEATURES, D) and `shift` (FEATURES,); `weight` (C, FEATURES) and `bias` (C,); any network's."""
    sha256: str = ""
    """Of the file that it was read from."""

    @cached_property
    def features_digest(self) -> str:
        """The same for heads that can share stored features."""
        settings = f"{self.card.backbone.fingerprint}{self.card.tokens.model_dump_json(exclude_none=True)}".encode()
        arrays = (self._project, self.weights["shift"], *(array for _, array in sorted(self.network.items())))
        return hashlib.sha256(settings + b"".join(array.tobytes() for array in arrays)).hexdigest()

    @property
    def network(self) -> Weights:
        weights = self.weights.items()
        return {name.removeprefix(NETWORK_PREFIX): array for name, array in weights if name.startswith(NETWORK_PREFIX)}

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
    network = card.tokens.network
    found = {name: array.shape for name, array in weights.items() if not (network and name.startswith(NETWORK_PREFIX))}
    if found != shapes or (not network and width % card.tokens.groups):
        raise damaged_head(path, ValueError("its weights do not match its card"))
    return TypesHead(card, weights, file_digest(path))
