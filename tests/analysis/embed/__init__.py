"""Tests of `napari_pluto.analysis.embed`."""
