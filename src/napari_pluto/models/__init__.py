"""The backbone, the heads and their files. Knows nothing of slides; `cards` is free of torch."""
