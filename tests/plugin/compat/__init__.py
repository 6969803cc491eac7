"""Tests of `napari_pluto.plugin.compat`."""
