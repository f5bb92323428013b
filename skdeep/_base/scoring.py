"""Log-likelihoods of rows under a fitted generative model."""

import numpy as np

from skdeep._backends import Array
from skdeep._base.fitted_model import FittedModel
from skdeep._mcmc.ais import estimate_log_z
from skdeep._mcmc.mode_search import OddStates, generate_initial_states
from skdeep._model.boltzmann_machine import ODD, BoltzmannMachine
from skdeep._model.bounds import compute_variational_bound
from skdeep._model.enumeration import compute_exact_log_z, is_fast_to_enumerate
from skdeep._model.importance_sampling import (
    marginalize_hidden,
    marginalize_missing,
    subtract_log_jacobian,
)
from skdeep._model.imputation import impute_by_mean_field
from skdeep._model.mean_field import propagate_up
from skdeep._preprocessing.arrays import to_dense
from skdeep._typing import Matrix, MatrixLike

# Enough to rank models in a search. The defaults of skdeep.likelihood are more precise.
_AIS_STEP_COUNT = 1000
_MISSING_VALUE_SAMPLE_COUNT = 32
_MAX_STATE_COUNT = 512


def get_training_states(
    model: FittedModel, top: BoltzmannMachine, X: Matrix | None = None, seed: int = 0
) -> list[OddStates]:
    """Return states of the ``top`` machine from training and from ``X``.

    The search for modes starts from them, so that it finds those of the data.
    """
    groups = []
    if model.stages and (state := model.stages[-1].likelihood):
        chains = [layer[:_MAX_STATE_COUNT] for layer in state.chains[ODD::2]]
        groups = [state.activation_buffer, chains]
    if X is not None:
        indices = np.random.default_rng(seed).permutation(X.shape[0])[:_MAX_STATE_COUNT]
        stack = model.create_stack()
        rows = to_dense(model.encoder.encode(X, np.float32, np.sort(indices)))
        visible = impute_by_mean_field(stack[0], stack[0].backend.asarray(rows))
        layers = propagate_up(stack, visible)[-len(top) :]
        groups.append([top.backend.to_numpy(means) for means in layers[ODD::2]])
    return [
        [top.backend.asarray(layer) for layer in group]
        for group in groups
        # Assigned weights may have other sizes than the trained ones.
        if [layer.shape[1] for layer in group] == top.sizes[ODD::2]
    ]


def compute_unnormalized_scores(
    model: FittedModel,
    X: Matrix,
    seed: int,
    sample_count: int | None = None,
    resolution: float = 0.0,
) -> np.ndarray:
    """Return log p(observed entries) + log Z, or a lower bound, for validated rows."""
    model = model.without_clipping()  # an outlier must get the score of its true value
    stack = model.create_stack(np.float64)
    backend = stack[0].backend
    log_scales = backend.asarray(model.encoder.log_scales)

    def compute_log_joint(visible: Array) -> Array:
        with backend.fork_rng(seed):
            if sample_count:
                return marginalize_hidden(stack, visible, sample_count)
            return compute_variational_bound(stack, visible)

    def score_block(visible: Array) -> list[Array]:
        backend.seed(seed)
        backend.use_common_random_numbers = not sample_count
        values = marginalize_missing(
            stack[0], visible, compute_log_joint, _MISSING_VALUE_SAMPLE_COUNT
        )
        return [subtract_log_jacobian(backend, values, visible, log_scales)]

    (scores,) = model.map_rows(score_block, X, stack, np.float64, accepts_missing=True)
    return scores + model.encoder.compute_log_corrections(X, resolution)


def compute_log_likelihoods(model: FittedModel, X: MatrixLike) -> np.ndarray:
    """Return the rows' log-likelihoods, with a fast and deterministic log Z."""
    values = compute_unnormalized_scores(model, model.check_rows(X), seed=0)
    top = model.create_stack()[-1]
    if is_fast_to_enumerate(top):
        return values - compute_exact_log_z(model.create_stack(np.float64)[-1])
    top.backend.seed(0)
    initial_states = [generate_initial_states(top), *get_training_states(model, top)]
    return values - estimate_log_z(top, _AIS_STEP_COUNT, *initial_states)[0]
