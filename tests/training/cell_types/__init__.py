"""Tests of `pluto_training.cell_types`."""
