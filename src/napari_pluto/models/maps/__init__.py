"""Heads that give every place of a slide a class."""
