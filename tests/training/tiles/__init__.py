"""Tests of `pluto_training.tiles`."""
