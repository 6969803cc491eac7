"""What is stored of nuclei beyond their outlines: measurements, features and types."""
