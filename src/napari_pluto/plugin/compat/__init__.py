"""Every use of a private name in napari, so that a new version of napari is met in one place."""
