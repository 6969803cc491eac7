"""Where analyses run: over a cohort, on a cluster, and in the viewer's model process."""
