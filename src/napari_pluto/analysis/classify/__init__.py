"""Classifying tiles and whole slides from their embeddings."""
