"""The benchmarks of the PLUTO paper (Juyal et al., 2024), each run on its data set's official download."""
