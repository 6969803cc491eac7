"""To be deleted once cli/main.py takes `compare` from cli/train.py."""

from napari_pluto.cli.train import app, compare  # noqa: F401

mil = app.registered_commands[-1].callback
