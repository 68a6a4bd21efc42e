"""Machine code: small numba kernels, and programs that chain them to evaluate a PyTensor graph."""
