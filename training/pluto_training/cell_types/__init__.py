"""Training heads that classify nuclei by type."""
