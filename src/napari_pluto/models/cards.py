"""The card that every head's file carries, and finding heads by name. Free of torch."""

import hashlib
import json
import time
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError, safe_open

from napari_pluto import locations
from napari_pluto.errors import ModelError, PlutoError, one_line
from napari_pluto.kinds import HEAD_KINDS
from napari_pluto.wording import interface, option, valid_unicode

FORMAT_VERSION = 1
CARD_KEY = "napari_pluto.card"
SUFFIX = ".safetensors"
SHIPPED_DIR = Path(__file__).parent.parent / "weights"

MAX_CLASSES = 255
_TIME_STEP_SECONDS = 2


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class BackboneRecord(Record):
    id: str
    revision: str
    fingerprint: str


class DataCredit(Record):
    name: str
    credit: str
    licence: str
    images: int
    labels: str
    fingerprints: tuple[str, ...] = ()
    """Short digests of the images trained on, so that a later tuning holds out others."""


class Card(Record):
    """What the card of every kind of head holds."""

    format_version: Literal[1] = 1
    kind: str
    description: str = ""
    classes: tuple[str, ...]
    training_data: tuple[DataCredit, ...] = ()
    licence: str = "unstated"
    limits: str = ""
    """What it should not be trusted with, in plain words."""
    scores: dict[str, dict[str, float]] = Field(default_factory=dict)
    """Metrics by data split, such as `scores["MoNuSeg test"]["pq"]`."""

    def details(self) -> dict[str, str]:
        """The rows that `napari-pluto heads` prints for this kind alone. Empty ones are left out."""
        return {}


_Card = TypeVar("_Card", bound=Card)


def list_heads(kind: str | None = None) -> list[Path]:
    """The shipped heads, then the user's. Asking for one kind leaves out the files whose kind cannot be read."""
    paths = [*sorted(SHIPPED_DIR.glob(f"*{SUFFIX}")), *sorted(locations.heads_dir().glob(f"*{SUFFIX}"))]
    return [path for path in paths if kind is None or _is_kind(path, kind)]


def _is_kind(path: Path, kind: str) -> bool:
    try:
        return head_kind(path) == kind
    except ModelError:
        return False


def find_head(head: str | Path) -> Path:
    """The file of a head that is given by name or by path."""
    named = list_heads()
    for path in named:
        if path.stem == str(head):
            return path
    if Path(head).is_file():
        return Path(head)
    names = ", ".join(path.stem for path in named)
    raise ModelError(f"There is no head '{head}'. Give a head's file, or one of these names: {names}.")


def damaged_head(path: Path, error: Exception) -> ModelError:
    return ModelError(f"{path.name} is a damaged head ({one_line(error)}). Copy or train it again.")


def existing_head(head: Path) -> Path:
    if not head.is_file():
        raise ModelError(f"The head '{head.stem}' is no longer there. Give {option('head')} another.")
    return head


def head_name(head: Path) -> str:
    """As records hold it."""
    return valid_unicode(head.stem)


def head_kind(path: Path) -> str:
    """A key of `HEAD_KINDS`."""
    return _card_fields(path)["kind"]


def find_head_of_kind(head: str | Path, kind: str, given_as: str = "start_from") -> Path:
    """As `find_head`, but it refuses a head of another kind. `given_as` is the option that named it."""
    path = find_head(head)
    if (found := head_kind(path)) != kind:
        does, should = HEAD_KINDS[found].does, HEAD_KINDS[kind].does
        raise ModelError(f"{path.stem} {does}. Give {option(given_as)} a head that {should}.")
    return path


def read_any_card(path: Path) -> Card:
    return parse_card(path, resolve_name(HEAD_KINDS[head_kind(path)].card), HEAD_KINDS)


def parse_card(path: Path, card_type: type[_Card], kinds: Collection[str]) -> _Card:
    """The card of a head, which must be of one of `kinds`."""
    fields = _card_fields(path)
    if fields["kind"] not in kinds:
        kind = HEAD_KINDS[fields["kind"]]
        command = f"{kind.command}()" if interface() == "python" else f"'napari-pluto {kind.command}'"
        raise ModelError(f"{path.stem} {kind.does}. Run it with {command}, or choose another head.")
    try:
        return card_type.model_validate(fields)
    except (ValueError, PlutoError) as error:
        raise damaged_head(path, error) from error


def _card_fields(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
        if CARD_KEY not in metadata:
            listing = "list_heads()" if interface() == "python" else "'napari-pluto heads'"
            raise ModelError(f"{path.name} is not a napari-pluto head. {listing} lists them.")
        fields = dict(json.loads(metadata[CARD_KEY]))
        if fields.get("format_version", 0) > FORMAT_VERSION:
            raise ModelError(f"{path.name} was written by a newer napari-pluto. Upgrade to use it.")
        if fields.get("kind") not in HEAD_KINDS:
            raise ValueError(f"its kind is none of {', '.join(HEAD_KINDS)}")
        return fields
    except (SafetensorError, OSError, ValueError, TypeError, RecursionError) as error:
        raise damaged_head(path, error) from error


def file_digest(path: Path) -> str:
    """The file's SHA-256. It is read again only once its size or times have changed."""
    stat = path.stat()
    stamp = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    # Some file systems keep times in steps of 2 s, so a file that was just written can change again unnoticed.
    is_settled = time.time() - stat.st_mtime > _TIME_STEP_SECONDS
    return (_digest if is_settled else _digest.__wrapped__)(path.absolute(), stamp)


@lru_cache(maxsize=256)
def _digest(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
