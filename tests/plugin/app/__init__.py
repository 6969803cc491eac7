"""Tests of `napari_pluto.plugin.app`."""
