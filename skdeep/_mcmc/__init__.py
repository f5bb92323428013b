"""Markov chain Monte Carlo: sampling, tempering and annealed importance sampling."""
