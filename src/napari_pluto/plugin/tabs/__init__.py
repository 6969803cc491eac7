"""The panel's tabs. None imports another."""
