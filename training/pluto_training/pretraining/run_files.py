"""The names in a run's folder, for the planning that has no torch and the loop that has no slide libraries."""

BACKBONE_FILE = "backbone.safetensors"
CATALOGUE_FILE = "files.sqlite"
CHECKPOINT_FILE = "checkpoint.safetensors"
RUN_FILE = "pretraining.json"
