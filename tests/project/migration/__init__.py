"""Whatever release 0.1.0 stored opens whole, with no model run."""
