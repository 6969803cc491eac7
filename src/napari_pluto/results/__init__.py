"""Found objects, their store and their file formats. No torch, no Qt."""
