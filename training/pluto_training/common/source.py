"""What every recipe says of a folder of its data. Free of torch."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from napari_pluto.models.cards import DataCredit, Record


class DataSource(Record):
    path: str = "."
    """Relative to the DATA folder."""
    name: str = ""
    mpp: float | None = Field(None, ge=0.05, le=100)
    credit: str = "unstated"
    licence: str = "unstated"

    def name_under(self, data: Path) -> str:
        return self.name or (data / self.path).resolve().name

    def credited(self, name: str, images: int, labels: str, fingerprints: Iterable[str] = ()) -> DataCredit:
        own = self.model_dump(include={"credit", "licence"})
        return DataCredit(name=name, images=images, labels=labels, fingerprints=tuple(fingerprints), **own)
