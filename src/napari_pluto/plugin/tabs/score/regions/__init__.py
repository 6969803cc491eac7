"""The tools that make and edit the regions of a slide."""
