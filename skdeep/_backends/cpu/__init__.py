"""The default backend: multithreaded numba kernels that exploit sparsity."""
