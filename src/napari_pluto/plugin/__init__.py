"""Everything that touches napari or Qt. Never imports torch."""
