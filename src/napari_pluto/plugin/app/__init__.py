"""The state of the viewer: its open slides, their projects, and the model process."""
