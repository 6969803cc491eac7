"""Tests of `napari_pluto.analysis.explore`."""
