"""Predicting the types of stored nuclei, and teaching new types by example."""
