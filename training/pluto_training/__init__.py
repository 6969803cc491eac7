"""Training and evaluating heads and backbones. The training loops work on arrays, and need no slide library."""
