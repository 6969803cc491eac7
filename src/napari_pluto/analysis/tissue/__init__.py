"""Finding the tissue that the other analyses visit."""
