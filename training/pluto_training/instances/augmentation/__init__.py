"""Random crops, stains and artefacts for training images."""
