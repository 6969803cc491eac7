"""Tests of `pluto_training.jobs`."""
