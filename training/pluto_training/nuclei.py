"""Training a nuclei head, which is the instance trainer's default kind."""

from pluto_training.instances import train_instances as train_nuclei

__all__ = ["train_nuclei"]
