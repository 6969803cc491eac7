"""Reading recipes, which are TOML files of settings. Free of torch."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

from napari_pluto.errors import PlutoError, one_line
from napari_pluto.models.cards import Record

Tables = dict[str, Any]
MAX_RECIPE_BYTES = 1_000_000
_PACKAGE = Path(__file__).parents[1]
RECIPES_DIR = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "recipes"
"""The shipped recipes, which a wheel has inside the package and a checkout beside it."""

_Recipe = TypeVar("_Recipe", bound=Record)


def read_recipe_as(recipe_type: type[_Recipe], path: Path) -> _Recipe:
    with recipe_faults(path):
        return recipe_type.model_validate(read_tables(path))


def read_tables(path: Path) -> dict[str, Any]:
    with recipe_faults(path):
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise ValueError("it is larger than 1 MB")
        if not (text := path.read_text(encoding="utf-8-sig")).strip():
            raise ValueError("it is empty")
        return tomllib.loads(text)


@contextmanager
def recipe_faults(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        subject = f"The recipe {path.name}" if path else "These settings"
        raise PlutoError(f"{subject} cannot be used ({one_line(error)}).") from error


def laid_over(*layers: Tables) -> Tables:
    """Later layers win, setting by setting."""
    return reduce(_merged, layers)


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {name: _merged(under.get(name), value) for name, value in over.items()}
    return over
