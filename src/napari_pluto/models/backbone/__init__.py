"""The frozen vision transformer: its files, its settings and its encoders."""
