"""Tests of `pluto_training.paper`."""
