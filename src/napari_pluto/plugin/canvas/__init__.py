"""What is drawn over the slide, and the mouse and keys on it."""
