"""The Python side of the R package in `r/`, which calls `preload.start` once and then only `calls.run`."""
