"""Estimating the colours of a slide's stains and background."""
