"""Training jobs: their kinds, their settings, their run folders and their processes."""
