"""Tests of `napari_pluto.plugin.tabs.map`."""
