"""Tests of `napari_pluto.analysis.segment`."""
