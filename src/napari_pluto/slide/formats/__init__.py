"""One reader for each slide format, and what they share."""
