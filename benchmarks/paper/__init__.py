"""Reproduce "Deep Boltzmann machines as feed-forward hierarchies" (2012)."""
