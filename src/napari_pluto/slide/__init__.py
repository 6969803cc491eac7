"""Opening slides, reading them at a resolution, and cutting them into tiles. No torch, no Qt."""
