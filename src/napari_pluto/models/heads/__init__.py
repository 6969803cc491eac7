"""The small heads that classify tiles, slides and nuclei."""
