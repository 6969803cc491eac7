"""A slide's segmentation as users get it, and its exports."""
