"""Pretraining the backbone without labels. docs/pretraining.md says which choices are the paper's."""
