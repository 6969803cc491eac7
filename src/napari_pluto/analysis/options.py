"""The types of an analysis's fields that JSON has no form for."""

import os
from pathlib import Path
from typing import Annotated

import shapely
from pydantic import BeforeValidator, PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from napari_pluto.project.heads import ProjectHeads

TRANSIENT = object()
"""In `Annotated[..., TRANSIENT]`, marks a field that is not remembered, such as where the user is looking."""


def _head_file(value: object, info: ValidationInfo) -> object:
    return info.context.file(value) if isinstance(info.context, ProjectHeads) and isinstance(value, str) else value


def _head_reference(head: Path, info: SerializationInfo) -> str:
    return info.context.keep(head) if isinstance(info.context, ProjectHeads) else os.fspath(head)


HeadFile = Annotated[Path, BeforeValidator(_head_file), PlainSerializer(_head_reference, when_used="json")]
"""A head's absolute path. A project that remembers it keeps a copy of the head."""


def _shape(value: object) -> shapely.Geometry:
    if isinstance(value, dict) and isinstance(value.get("wkb"), str):
        value = shapely.from_wkb(value["wkb"], on_invalid="ignore")
    if not isinstance(value, shapely.Geometry):
        raise ValueError("it is not a shape")
    return value


def _wkb(shape: object) -> dict[str, str]:
    if not isinstance(shape, shapely.Geometry):  # In a union, the next type is then tried.
        raise ValueError("it is not a shape")
    return {"wkb": shape.wkb_hex}


Shape = Annotated[shapely.Geometry, PlainValidator(_shape), PlainSerializer(_wkb, when_used="json")]
"""In level-0 pixels. In a union such as `Shape | Path`, it comes first."""
