"""Whole-slide pathology analysis on one small frozen vision transformer. For research, not diagnosis."""

import lazy_loader

# The names are listed in __init__.pyi. They load on first use, so the models import without the slide libraries.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
