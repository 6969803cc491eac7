"""A study's table, with a row for each slide, and its plot."""
