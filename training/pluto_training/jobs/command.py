"""A job as one shell line, and its settings from the words of `job run` or the options of `train`."""

import shlex
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from napari_pluto.errors import PlutoError
from napari_pluto.models.cards import SHIPPED_DIR, SUFFIX, Record
from napari_pluto.wording import interface, option
from pluto_training.common.recipe_files import read_recipe_as
from pluto_training.common.reporter import Reporter
from pluto_training.jobs.kind import JobKind, JobSettings, Outcome
from pluto_training.jobs.settings import SettingError, list_settings, make_settings, values_of


def shell_line(kind: JobKind, settings: JobSettings, run_name: str) -> str:
    """For a POSIX shell. The run folder is made where the line is run."""
    listed, words = list_settings(kind), []
    for name, value in values_of(kind, settings).items():
        setting = listed[name]
        if setting.chooser and value and Path(value).parent == SHIPPED_DIR:
            value = Path(value).stem  # Another machine has the shipped heads too, but elsewhere.
        if value != setting.default:
            words.append(f"{name}={shlex.quote(setting.spell(value))}")
    return " ".join([shlex.join(["napari-pluto", "job", "run", kind.name, "--out", f"./{run_name}"]), *words])


def settings_from_words(kind: JobKind, words: Sequence[str], recipe: Path | None = None) -> JobSettings:
    """Each word is NAME=VALUE, and overrides the recipe."""
    listed, values = list_settings(kind), _recipe_values(kind, recipe) if recipe else {}
    see = f"'napari-pluto job settings {kind.name}' lists them."
    for word in words:
        name, equals, text = word.partition("=")
        if not equals:
            raise PlutoError(f"'{word}' is no setting. Write NAME=VALUE, as in data={word}. {see}")
        if name not in listed:
            likely = [each for each in listed if each.endswith(f".{name}")] or get_close_matches(name, listed, 1)
            raise PlutoError(f"There is no setting '{name}'. {f'Perhaps {likely[0]}?' if likely else see}")
        values[name] = listed[name].parse(text)
    try:
        return make_settings(kind, values)
    except SettingError as error:
        raise PlutoError(f"{error} Give {error.name}=VALUE." if error.name else str(error)) from error


def settings_from_options(kind: JobKind, options: Mapping[str, Any]) -> JobSettings:
    """Each option that is not None sets the setting of that name, even a nested one: `folds` sets `recipe.folds`."""
    listed, given = list_settings(kind), {name: value for name, value in options.items() if value is not None}
    values = _recipe_values(kind, Path(given.pop("recipe"))) if "recipe" in given else {}
    for name, value in given.items():
        if not (named := [name] if name in listed else [each for each in listed if each.endswith(f".{name}")]):
            likely = get_close_matches(name, [each.rpartition(".")[2] for each in listed], 1)
            cure = f"Perhaps {option(likely[0])}?" if likely else "Leave it out."
            raise PlutoError(f"Training {kind.name} takes no {option(name)}. {cure}")
        values[named[0]] = value
    try:
        return make_settings(kind, values, is_portable=False)
    except SettingError as error:
        if (name := error.name.rpartition(".")[2]) in given and interface() == "python":
            raise PlutoError(f"{error} Check {option(name)}.") from error
        raise


def train_head(kind: JobKind, options: Mapping[str, Any], out: Path, reporter: Reporter) -> Outcome:
    """Check the data, and train in this process. Checkpoints go in the reporter's folder."""
    if out.suffix.lower() != SUFFIX:  # This also keeps a mistyped name from writing over a slide.
        raise PlutoError(f"{option('out')} is {out.name}, but must end in {SUFFIX}.")
    if out.is_dir():
        raise PlutoError(f"{option('out')} is the folder {out}. Give the name of a file.")
    settings = settings_from_options(kind, options)
    reporter.head, reporter.checkpoints = out, reporter.folder
    reporter.stage("Checking the data")
    kind.check(settings, reporter, out)
    return kind.run(settings, reporter)


def _recipe_values(kind: JobKind, path: Path) -> dict[str, object]:
    """The values that the file states. Its defaults are left out, since the kind of job may have others."""
    field = kind.settings.model_fields.get("recipe")
    if "recipe" in list_settings(kind):  # The kind reads the file itself.
        return {"recipe": path}
    if not (field and isinstance(field.annotation, type) and issubclass(field.annotation, Record)):
        raise PlutoError(f"A {kind.name} job takes no recipe. Give its settings as NAME=VALUE.")
    values: dict[str, object] = {"recipe": read_recipe_as(field.annotation, path).model_dump(exclude_unset=True)}
    listed = list_settings(kind)
    while groups := [name for name in values if name not in listed]:
        values |= {f"{groups[0]}.{name}": value for name, value in values.pop(groups[0]).items()}  # type: ignore[attr-defined]
    return values
