"""Exporting the user's corrections and regions as a data set to train on."""
