"""Tests of `napari_pluto.storage`."""
