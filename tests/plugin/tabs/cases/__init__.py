"""Tests of `napari_pluto.plugin.tabs.cases`."""
