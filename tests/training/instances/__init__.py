"""Tests of `pluto_training.instances`."""
