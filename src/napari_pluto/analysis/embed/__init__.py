"""Embedding a slide's tiles, and importing other tools' features."""
