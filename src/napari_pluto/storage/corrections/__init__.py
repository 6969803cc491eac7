"""The user's corrections, and a model's objects with those applied."""
