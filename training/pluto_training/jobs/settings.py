"""A kind's settings as one flat list of dotted names, which is how forms and command lines give them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from napari_pluto.errors import PlutoError, first_fault, one_line
from napari_pluto.models.cards import find_head
from pluto_training.jobs.kind import Chooser, JobKind, JobSettings


class SettingError(PlutoError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class Setting:
    name: str
    """Such as "recipe.schedule.steps"."""
    field: FieldInfo
    default: Any
    """In its JSON form, or None if the setting has no default."""

    @property
    def label(self) -> str:
        return self.field.title or self.name.rpartition(".")[2].replace("_", " ").capitalize()

    @property
    def is_optional(self) -> bool:
        return NoneType in get_args(self.field.annotation)

    @property
    def type(self) -> Any:
        """The field's type, without its constraints and without `| None`."""
        kept = self.field.annotation
        if get_origin(kept) in (Union, UnionType) and self.is_optional and len(get_args(kept)) == 2:
            (kept,) = set(get_args(kept)) - {NoneType}
        return get_args(kept)[0] if get_origin(kept) is Annotated else kept

    @property
    def chooser(self) -> Chooser | None:
        usual = Chooser("folder") if self.type is Path else None
        return next((each for each in self.field.metadata if isinstance(each, Chooser)), usual)

    def parse(self, text: str) -> Any:
        """Read the text as JSON. A word or a path needs no quotes."""
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            return text
        return text if self.type in (str, Path) and not isinstance(value, str | None) else value

    def spell(self, value: Any) -> str:
        """The value as one line of text, which `parse` reads back."""
        is_plain = isinstance(value, str) and value.isprintable() and self.parse(value) == value
        return value if is_plain else json.dumps(value, separators=(",", ":"))


def list_settings(kind: JobKind) -> dict[str, Setting]:
    return {setting.name: setting for setting in _flattened(kind.settings, "", None)}


def _flattened(model: type[BaseModel], prefix: str, defaults: BaseModel | None) -> Iterator[Setting]:
    for name, field in model.model_fields.items():
        own = None if field.is_required() else field.get_default(call_default_factory=True)
        default = own if defaults is None else getattr(defaults, name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _flattened(field.annotation, f"{prefix}{name}.", default)
        else:
            yield Setting(prefix + name, field, to_jsonable_python(default))


def values_of(kind: JobKind, settings: JobSettings) -> dict[str, Any]:
    nested = settings.model_dump(mode="json")
    return {name: reduce(getitem, name.split("."), nested) for name in list_settings(kind)}


def make_settings(kind: JobKind, values: Mapping[str, Any], is_portable: bool = True) -> JobSettings:
    """Missing values take their defaults, and heads' names are resolved to files.

    Portable settings have absolute paths, so that another process can run them.
    """
    listed = list_settings(kind)
    nested: dict[str, Any] = {}
    for name, setting in listed.items():
        value = values.get(name, setting.default)
        if value in (None, "") and setting.field.is_required() and not setting.is_optional:
            raise SettingError(name, f"{setting.label} is not given.")
        if setting.chooser and value and isinstance(value, str | Path):
            path = Path(value).expanduser()
            path = find_head(path) if setting.chooser.picks == "head" else path
            value = path.absolute() if is_portable else path
        *parents, last = name.split(".")
        reduce(lambda group, parent: group.setdefault(parent, {}), parents, nested)[last] = value
    try:
        return kind.settings.model_validate(nested)
    except ValidationError as error:
        place, why = first_fault(error)
        name = next((name for name in listed if f"{place}.".startswith(f"{name}.")), "")
        cause = f"{listed[name].label}{place.removeprefix(name)}: {why}" if name else one_line(error)
        raise SettingError(name, f"{cause.rstrip('.')}.") from error
