"""Taking annotation files into a slide's corrections, and exporting them again."""
