"""Tests of `napari_pluto.models`."""
