"""Training and evaluating heads. Works on arrays: only `evaluate` needs the slide libraries."""
