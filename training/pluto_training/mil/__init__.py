"""Training slide classifiers by multiple-instance learning."""
