"""Turning tiles into embeddings, with any ViT and in the fastest precision."""
