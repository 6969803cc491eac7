"""Tests of `napari_pluto.project`."""
