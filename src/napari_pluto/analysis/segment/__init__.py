"""Outlining the nuclei or glands of a slide."""
