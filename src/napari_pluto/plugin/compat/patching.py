"""Patches make napari quicker or safer with slides, but a slide opens without them."""

from collections.abc import Iterator
from contextlib import contextmanager

import napari
from napari.utils.notifications import show_warning

from napari_pluto import log

_reported: set[str] = set()


@contextmanager
def attempt(purpose: str) -> Iterator[None]:
    """If the block fails, the user is told once and the caller goes on. `purpose` completes "PLUTO cannot…"."""
    try:
        yield
    except Exception as error:
        if purpose not in _reported:
            _reported.add(purpose)
            show_warning(f"With napari {napari.__version__}, PLUTO cannot {purpose}. {log.explain(error)}")
