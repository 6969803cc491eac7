"""The project: its slide list, settings, heads, and what is stored for each slide."""
