"""Tile embeddings, and the scores that heads give to tiles."""
