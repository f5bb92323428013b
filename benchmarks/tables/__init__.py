"""Benchmarks on tables and sequences: imputation, synthesis, prediction, scaling."""
