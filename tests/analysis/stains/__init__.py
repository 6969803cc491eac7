"""Tests of `napari_pluto.analysis.stains`."""
