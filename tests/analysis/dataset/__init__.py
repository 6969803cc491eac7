"""Tests of `napari_pluto.analysis.dataset`."""
