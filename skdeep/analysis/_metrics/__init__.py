"""Metrics of a layer, or of a pair of layers."""
