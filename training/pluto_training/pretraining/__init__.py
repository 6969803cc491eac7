"""Pretraining the backbone without labels. docs/reference/pretraining.md says which choices are the paper's."""
