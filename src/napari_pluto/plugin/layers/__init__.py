"""Stored objects and drawn shapes as napari layers."""
