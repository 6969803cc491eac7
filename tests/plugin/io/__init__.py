"""Tests of `napari_pluto.plugin.io`."""
