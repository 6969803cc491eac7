"""Tests of `napari_pluto.analysis.classify`."""
