"""The analyses. Python, the shell, a cluster and the viewer all run the same objects."""
