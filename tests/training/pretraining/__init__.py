"""Tests of `pluto_training.pretraining`."""
