"""A scored slide as one HTML file."""
