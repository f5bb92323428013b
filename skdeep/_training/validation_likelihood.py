"""Estimate the log-likelihood of validation rows during training."""

from functools import partial

import numpy as np

from skdeep._backends import Array
from skdeep._mcmc.ais import estimate_log_z
from skdeep._model.boltzmann_machine import ODD, BoltzmannMachine
from skdeep._model.bounds import compute_undirected_bound
from skdeep._model.importance_sampling import marginalize_missing, subtract_log_jacobian
from skdeep._preprocessing.dataset import Dataset
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep._training.statistics import compute_smoothed_mean

_MAX_ROW_COUNT, _BASELINE_ROW_COUNT = 1500, 10_000
_MISSING_VALUE_SAMPLE_COUNT = 3
_INITIAL_STATE_COUNT = 64  # from the data, and from the chains, for the mode search


class ValidationLikelihood:
    """The weighted mean log-likelihood of fixed rows, in the input's units."""

    def __init__(self, learner: LikelihoodLearner, dataset: Dataset) -> None:
        self.learner, self.dataset = learner, dataset.subsample(_MAX_ROW_COUNT)

    def estimate_current(self, step_count: int) -> tuple[float, float]:
        """Return the learner's log-likelihood, and the standard error of log Z."""
        machine, state = self.learner.machine, self.learner.state
        initial_states = (
            [states[:_INITIAL_STATE_COUNT] for states in layers]
            for layers in (state.activation_buffer, state.chains[ODD::2])
            if layers
        )
        log_z, standard_error = estimate_log_z(
            machine, step_count, *initial_states, means=state.means
        )
        unnormalized = self._average_bound(machine, state.inverse_noise_scale)
        return unnormalized - log_z, standard_error

    def compute_baseline(self, training: Dataset) -> float:
        """Return the log-likelihood of independent units fitted to ``training``."""
        backend, units = self.learner.backend, self.learner.machine.units[:2]
        means = compute_smoothed_mean(training.subsample(_BASELINE_ROW_COUNT))
        bias = units[0].field(backend, units[0].smooth_mean(backend, means))
        biases = [bias, backend.zeros(1)]
        independent = BoltzmannMachine(
            backend, units, [backend.zeros(len(bias), 1)], biases
        )
        log_z = sum(
            float(layer.log_normalizer(backend, field[None])[0])
            for layer, field in zip(units, biases, strict=True)
        )
        # Standardized columns have unit variance before any noise scale is learned.
        return self._average_bound(independent, None) - log_z

    def _average_bound(
        self, machine: BoltzmannMachine, inverse_scale: Array | None
    ) -> float:
        """Return the mean of log p + log Z, with fixed random numbers."""
        backend, bound = machine.backend, partial(compute_undirected_bound, machine)
        log_scales = backend.asarray(self.dataset.encoder.log_scales)
        if inverse_scale is not None:
            log_scales = log_scales - backend.xp.log(inverse_scale)
        blocks = []
        for index, batch in enumerate(self.dataset.iter_blocks()):
            with backend.fork_rng(index):
                visible = self.learner.sample_data(batch.values)
                if inverse_scale is not None:
                    visible = visible * inverse_scale
                values = marginalize_missing(
                    machine, visible, bound, _MISSING_VALUE_SAMPLE_COUNT
                )
            if not machine.units[0].is_bounded:
                values = subtract_log_jacobian(backend, values, visible, log_scales)
            blocks.append(backend.to_numpy(values))
        return float(
            np.average(np.concatenate(blocks), weights=self.dataset.row_weights)
        )
