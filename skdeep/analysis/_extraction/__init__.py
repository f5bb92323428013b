"""Extraction of named layer activations from fitted models."""
