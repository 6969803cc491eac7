"""The Score tab's page for cell types."""
