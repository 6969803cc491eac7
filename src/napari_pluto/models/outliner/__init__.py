"""The network behind the smart outline."""
