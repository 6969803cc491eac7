"""The batches and losses of each architecture."""
