"""Benchmarks of the layer analysis on pretrained networks."""
