"""Compiled kernels for every operation other than matrix multiplication."""
