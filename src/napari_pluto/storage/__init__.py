"""Results and edits on disk, and their file formats. Nothing here knows of a project."""
