"""Measuring how well a head outlines objects."""
