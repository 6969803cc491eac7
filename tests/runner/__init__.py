"""Tests of `napari_pluto.runner`."""
