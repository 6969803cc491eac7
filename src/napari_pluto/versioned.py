"""Reading and writing the project's own JSON files, each of which carries its `format_version`."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from napari_pluto.atomic import replacing
from napari_pluto.errors import PlutoError, damaged

_Record = TypeVar("_Record", bound=BaseModel)


def refuse_newer(path: Path, version: object, newest: int) -> None:
    if isinstance(version, int) and version > newest:
        raise PlutoError(f"{path} is from a newer napari-pluto. Upgrade to use it.")


def read_versioned(path: Path, record: type[_Record], newest: int, cure: str, most_bytes: int = 4 << 20) -> _Record:
    """Refuses a newer or damaged file. The message for a damaged one ends with `cure`."""
    try:
        if path.stat().st_size > most_bytes:
            raise ValueError(f"it is larger than {most_bytes // 10**6} MB")
        fields = dict(json.loads(path.read_bytes()))
        refuse_newer(path, fields.get("format_version"), newest)
        return record.model_validate(fields, context=path)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise damaged(path, error, cure) from error


def write_versioned(path: Path, record: BaseModel, indent: int | None = 2) -> None:
    with replacing(path) as scratch:
        scratch.write_text(record.model_dump_json(indent=indent), encoding="utf-8")
