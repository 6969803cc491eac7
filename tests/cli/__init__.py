"""Tests of `napari_pluto.cli`."""
