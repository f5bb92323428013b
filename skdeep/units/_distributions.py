"""Bernoulli, binomial and Gaussian units."""

from math import e, log, pi
from typing import override

import numpy as np

from skdeep._backends import Array, Backend
from skdeep.units._base import Evidence, Units

MIN_PROBABILITY = 1e-7
MAX_TRIAL_COUNT = 64  # the binomial sampler requires 2**-64 to be a normal float32


class Bernoulli(Units):
    """States 0 and 1."""

    low, high, levels = 0.0, 1.0, (0.0, 1.0)
    is_binary, max_noise_rate = True, 0.5
    # A tanh unit is 2 * (s - 0.5), so a step in its weights is 4 times as large.
    midpoint, tanh_step_factor = 0.5, 4

    def mean(self, backend: Backend, field: Array) -> Array:
        return backend.logistic(field)

    def field(self, backend: Backend, mean: Array) -> Array:
        return backend.compute_logits(mean, MIN_PROBABILITY)

    def variance(self, backend: Backend, mean: Array) -> Array:
        variance = 1 - mean
        variance *= mean
        return variance

    def sample(self, backend: Backend, mean: Array) -> Array:
        return backend.bernoulli(mean)

    def log_normalizer(self, backend: Backend, field: Array) -> Array:
        return backend.softplus_sum(field)

    @override
    def compute_conditional(
        self, backend: Backend, states: Array, weights: Array, bias: Array, sample: bool
    ) -> list[Array]:
        return backend.compute_activations(states, weights, bias, sample)

    @override
    def variance_slope(self, backend: Backend, mean: Array) -> Array:
        return 1 - 2 * mean

    @override
    def noise_model(self, backend: Backend, noisy: Array, rate: float) -> Evidence:
        """Each bit was flipped with probability ``rate``."""
        likelihood_of_one = rate + (1 - 2 * rate) * noisy
        likelihood_of_zero = rate + (1 - 2 * rate) * (1 - noisy)

        def compute_posterior(prior: Array) -> Array:
            joint = prior * likelihood_of_one
            return joint / (joint + (1 - prior) * likelihood_of_zero)

        return compute_posterior, 1.0

    @override
    def backpropagate(
        self, backend: Backend, gradient: Array, mean: Array, output: Array
    ) -> None:
        # The logistic's derivative, mean * (1 - mean), times any dropout mask.
        gradient *= output
        gradient *= 1 - mean


class Binomial(Bernoulli):
    """``trial_count`` binary units with tied weights; the state is their mean.

    The field multiplies that mean, so each trial receives ``field / trial_count``.
    Probabilities are those of one particular sequence of trials.
    """

    name = "bernoulli"
    compute_conditional = Units.compute_conditional  # the fused kernel has one trial

    def __init__(self, trial_count: int) -> None:
        self.trial_count = trial_count

    @override
    def mean(self, backend: Backend, field: Array) -> Array:
        field *= 1 / self.trial_count
        return backend.logistic(field)

    @override
    def field(self, backend: Backend, mean: Array) -> Array:
        return self.trial_count * super().field(backend, mean)

    @override
    def variance(self, backend: Backend, mean: Array) -> Array:
        return super().variance(backend, mean) / self.trial_count

    @override
    def variance_slope(self, backend: Backend, mean: Array) -> Array:
        return super().variance_slope(backend, mean) / self.trial_count

    @override
    def sample(self, backend: Backend, mean: Array) -> Array:
        return backend.sample_binomial(mean, self.trial_count)

    @override
    def log_normalizer(self, backend: Backend, field: Array) -> Array:
        return self.trial_count * backend.softplus_sum(field / self.trial_count)

    @override
    def count_states(self, size: int) -> int:
        return super().count_states(size * self.trial_count)

    @override
    def list_states(self, indices: np.ndarray, size: int) -> np.ndarray:
        trials = super().list_states(indices, size * self.trial_count)
        return trials.reshape(len(indices), size, self.trial_count).mean(axis=2)


class Gaussian(Units):
    """Real states of unit variance. Other variances are a scale on the input."""

    def mean(self, backend: Backend, field: Array) -> Array:
        return field

    def field(self, backend: Backend, mean: Array) -> Array:
        return backend.copy(mean)

    def variance(self, backend: Backend, mean: Array) -> Array:
        return backend.zeros(*mean.shape) + 1

    def sample(self, backend: Backend, mean: Array) -> Array:
        return mean + backend.sample_normal(*mean.shape)

    def log_normalizer(self, backend: Backend, field: Array) -> Array:
        return backend.sum_rows(field * field) / 2

    @override
    def log_base(self, backend: Backend, state: Array) -> Array:
        return -(backend.sum_rows(state * state) + state.shape[-1] * log(2 * pi)) / 2

    @override
    def entropy(self, backend: Backend, mean: Array) -> Array:
        return backend.sum_rows(self.variance(backend, mean)) * log(2 * pi * e) / 2

    @override
    def noise_model(self, backend: Backend, noisy: Array, rate: float) -> Evidence:
        """Noise was added whose variance is ``rate`` times the unit's."""
        prior_weight = rate / (rate + 1)
        return lambda prior: noisy + prior_weight * (prior - noisy), prior_weight

    @override
    def compute_output_gradient(
        self, backend: Backend, mean: Array, targets: Array
    ) -> Array:
        error = mean - targets  # NaN where the target is missing
        return backend.xp.where(backend.xp.isnan(error), 0.0, error)
