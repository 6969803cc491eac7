"""Devices, precisions and the kernels that make models fast."""
