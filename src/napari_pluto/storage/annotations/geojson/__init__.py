"""QuPath's GeoJSON."""
