"""Teaching by example, which the Map, Score and Explore pages share."""
