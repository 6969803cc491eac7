"""The heads that outline nuclei and glands."""
