"""Setting up what napari and dask need for a first layer, in a thread, while the user chooses a file."""

from importlib import import_module
from typing import Any

import pint
from pint.registry import LazyRegistry
from qtpy.QtCore import QObject

from napari_pluto.plugin.widgets.background import Background
from napari_pluto.progress import Progress


def warm_up(parent: QObject) -> None:
    background = Background(parent, is_quiet=True)
    background.finished.connect(_use_units)
    background.start(_prepare)


def _prepare(progress: Progress) -> Any:
    for module in ("distributed", "pandas"):
        import_module(module)
    # This is a new registry, since pint's own must not be set up by two threads at once.
    return pint.UnitRegistry() if _units_are_unused() else None


def _use_units(registry: Any) -> None:
    if _units_are_unused():
        pint.set_application_registry(registry)


def _units_are_unused() -> bool:
    return isinstance(pint.get_application_registry().get(), LazyRegistry)
