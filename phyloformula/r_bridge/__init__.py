"""The Python side of the R package in `r/`, which calls `calls.run` and nothing else."""
