"""Tests of `pluto_training.mil`."""
