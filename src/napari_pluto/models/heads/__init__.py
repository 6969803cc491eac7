"""The small heads that classify tiles and slides."""
