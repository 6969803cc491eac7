"""Whole-slide pathology analysis on one small frozen vision transformer. For research, not diagnosis."""

import lazy_loader

# The names are listed in __init__.pyi. They load on first use, so the models import without the slide libraries.
_load, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("napari-pluto")
    return _load(name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
