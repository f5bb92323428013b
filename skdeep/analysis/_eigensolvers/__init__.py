"""Symmetric eigensolvers for kernel matrices."""
