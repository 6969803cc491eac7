"""Tests of `napari_pluto.analysis.annotations`."""
