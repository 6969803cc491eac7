"""Tests of `napari_pluto.analysis.cell_types`."""
