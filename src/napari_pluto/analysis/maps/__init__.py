"""Mapping regions, and teaching a map other classes."""
