"""Maps of regions: their stored tiles, the strokes that correct and teach them, and their outlines."""
