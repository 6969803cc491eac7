"""Training heads that classify tiles."""
