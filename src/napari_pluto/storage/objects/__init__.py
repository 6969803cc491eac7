"""Outlined objects, stored one tile to a file."""
