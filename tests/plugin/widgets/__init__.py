"""Tests of `napari_pluto.plugin.widgets`."""
