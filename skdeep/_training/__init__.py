"""The training loop, its schedule, and the learning rules."""
