"""The `napari-pluto` command."""
