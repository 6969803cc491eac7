"""Heads that type nuclei: their files, and the two ways in which they describe a nucleus."""
