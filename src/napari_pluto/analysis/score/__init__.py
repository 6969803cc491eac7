"""Scoring: counts, positivity and hotspots for each region and cell type."""
