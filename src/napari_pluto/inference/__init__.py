"""The engine that the viewer, the command line and Python all run."""
