"""The docked panel, which puts the tabs together, and starting napari with it."""
