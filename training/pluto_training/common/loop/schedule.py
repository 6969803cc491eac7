"""How long and how fast `fit` trains. Free of torch."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from napari_pluto.models.cards import Record


class Schedule(Record):
    steps: PositiveInt = 1000
    batch_size: int = Field(16, ge=2, le=4096)
    learning_rate: PositiveFloat = 0.003
    weight_decay: float = Field(0.03, ge=0)
    optimizer: Literal["muon", "adamw"] = "muon"
    max_gradient_norm: PositiveFloat = 2.0
    validations: PositiveInt = 8
    """How many times the head is validated in a run."""
    keep: Literal["best", "last"] = "best"
    """Which of the validated heads is kept."""
    anchor: float = Field(0, ge=0, lt=1)
    """The share of the starting weights in a fine-tuned head. Above 0, its batch norms keep their statistics too."""
    seed: int = Field(0, ge=0, lt=2**32)
