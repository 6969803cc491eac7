"""Training heads that outline nuclei and glands."""
