"""Tests of `pluto_training`."""
