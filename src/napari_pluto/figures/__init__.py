"""The one renderer: a part of a slide with results drawn over it, a scale bar and a legend."""
