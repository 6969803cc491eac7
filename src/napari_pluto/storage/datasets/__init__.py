"""The folder and the manifest of an exported data set."""
