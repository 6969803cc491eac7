"""Outlines that the user makes: the edits of regions, and the smart outline."""
