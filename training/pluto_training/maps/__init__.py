"""Training heads that map regions."""
