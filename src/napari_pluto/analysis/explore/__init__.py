"""Maps of a slide's embeddings that need no labels."""
