"""napari's readers and writers of slides and annotation files."""
