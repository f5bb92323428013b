"""The Boltzmann machine, and inference that needs no long Markov chain."""
