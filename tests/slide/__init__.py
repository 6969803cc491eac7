"""Tests of `napari_pluto.slide`."""
