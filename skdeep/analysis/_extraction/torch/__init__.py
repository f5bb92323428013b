"""Extraction of layer activations from torch modules."""
