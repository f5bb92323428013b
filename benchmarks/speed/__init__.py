"""Time the public API against baseline implementations."""
