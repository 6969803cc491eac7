"""Saving what the viewer shows as a figure."""
