"""The terms of the pretraining loss."""
