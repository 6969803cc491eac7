"""Whole cells: the DAB in their cytoplasm and membranes, and where a slide has its DAB."""
