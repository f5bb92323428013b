"""Partition functions and log-likelihoods, computed from a model's public weights."""

from math import ceil, hypot
from typing import NamedTuple, TypedDict, Unpack

import numpy as np

from skdeep._base.generative import GenerativeMixin
from skdeep._base.model_check import check_likelihood_model
from skdeep._base.scoring import compute_unnormalized_scores, get_training_states
from skdeep._mcmc.ais import estimate_reverse_log_z, run_forward_ais, run_pilot
from skdeep._mcmc.mode_search import (
    compute_log_z_bounds,
    find_modes,
    generate_initial_states,
)
from skdeep._model.enumeration import compute_exact_log_z, is_fast_to_enumerate
from skdeep._typing import MatrixLike, Seed
from skdeep._validation import (
    BOOLEAN,
    MAX_COUNT,
    NONE,
    POSITIVE_COUNT,
    check_size,
    draw_seed,
    integer,
    one_of,
)

__all__ = ["LogPartition", "log_likelihood", "log_partition"]


class LogPartition(NamedTuple):
    """The logarithm of a partition function, with its precision."""

    log_z: float
    """In nats. An estimate is biased downward, which overstates the likelihood."""
    standard_error: float
    """Of ``log_z``, from the weights' variance and the reverse run; zero if exact."""
    effective_sample_size: float
    """Of the importance weights; infinite if exact."""
    method: str
    """Either "exact" or "ais"."""
    reverse_log_z: float
    """An estimate that is biased upward; NaN without a reverse run."""
    lower_bound: float
    """The mean-field bound at the best mode found; ``log_z`` is never below it."""


class _Options(TypedDict, total=False):
    method: str
    n_chains: int
    n_steps: int
    reverse: bool


def log_partition(
    model: GenerativeMixin,
    *,
    method: str = "auto",
    n_chains: int = 100,
    n_steps: int = 18_000,
    reverse: bool = True,
    X: MatrixLike | None = None,
    random_state: Seed = None,
) -> LogPartition:
    """Return log Z of an RBM or a DBM, or of the top RBM of a DBN.

    Parameters
    ----------
    model : RBM, BernoulliRBM, GaussianRBM, DBN or DBM
        Fitted, or with its weights and intercepts assigned.
    method : {"auto", "exact", "ais"}, default="auto"
        "exact" enumerates the smaller side, and raises an error if that would take
        many minutes. "ais" is annealed importance sampling, from the base rates and
        from each mode that mean field finds. "auto" enumerates when that takes about a
        second: up to 20 units beside 784.
    n_chains : int, default=100
        Independent annealing runs.
    n_steps : int, default=18_000
        Temperatures in each forward run. From 500 on, a pilot run of a tenth as many
        allocates the temperatures and the chains.
    reverse : bool, default=True
        Also anneal back to the base, in half the steps. A ``reverse_log_z`` well above
        ``log_z`` shows that the likelihood is optimistic: raise ``n_steps``.
    X : {array-like, sparse matrix} of shape (n_samples, n_features), default=None
        More rows from which to search for modes. A model that skdeep trained stores
        states of its training rows. For assigned weights, pass them.
    random_state : int, RandomState or None, default=None

    Returns
    -------
    LogPartition

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import BernoulliRBM
    >>> from skdeep.likelihood import log_partition
    >>> rbm = BernoulliRBM(10, n_iter=5, random_state=0).fit(load_digits().data > 8)
    >>> exact = log_partition(rbm)
    >>> estimate = log_partition(rbm, method="ais", n_steps=1000, random_state=0)
    >>> exact.method, abs(estimate.log_z - exact.log_z) < 0.05
    ('exact', True)
    """
    fitted = check_likelihood_model(model, __name__)
    one_of("auto", "exact", "ais").check("method", method)
    integer(2, MAX_COUNT).check("n_chains", n_chains)
    POSITIVE_COUNT.check("n_steps", n_steps)
    BOOLEAN.check("reverse", reverse)
    X = None if X is None else fitted.check_rows(X)
    seed = draw_seed(random_state)
    machine = fitted.create_stack(fitted.get_result_dtype())[-1]
    exact = fitted.create_stack(np.float64)[-1]
    if method == "exact" or (method == "auto" and is_fast_to_enumerate(machine)):
        log_z = compute_exact_log_z(exact)
        return LogPartition(log_z, 0.0, np.inf, "exact", log_z, log_z)

    check_size(n_chains * sum(machine.sizes), f"n_chains={n_chains:,}")
    machine.backend.seed(seed)
    initial_states = generate_initial_states(machine)
    training_states = get_training_states(fitted, machine, X, seed)
    mixture = find_modes(machine, initial_states, *training_states).mixture
    fields = [
        exact.backend.asarray(machine.backend.to_numpy(f)) for f in mixture.fields
    ]
    lower_bound = float(compute_log_z_bounds(exact, fields).max())
    mixture, segment_weights = run_pilot(mixture, n_chains, n_steps)
    forward = run_forward_ais(mixture, n_chains, n_steps, segment_weights)
    log_z, error = max(forward.log_z, lower_bound), forward.standard_error
    reverse_log_z = np.nan
    if reverse:
        reverse_log_z = estimate_reverse_log_z(
            forward, ceil(n_steps / 2), segment_weights
        )
        error = hypot(error, (reverse_log_z - log_z) / 2)
    sample_size = forward.effective_sample_size
    return LogPartition(log_z, error, sample_size, "ais", reverse_log_z, lower_bound)


def log_likelihood(
    model: GenerativeMixin,
    X: MatrixLike,
    *,
    log_z: float | None = None,
    n_draws: int | None = None,
    random_state: Seed = None,
    **options: Unpack[_Options],
) -> np.ndarray:
    """Return each row's log-likelihood; for a DBN or a DBM, a variational lower bound.

    Parameters
    ----------
    model : RBM, BernoulliRBM, GaussianRBM, DBN or DBM
        Fitted, or with its weights and intercepts assigned.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        For binary units, only rows of zeros and ones have a true probability.
    log_z : float, default=None
        A value from `log_partition`, to avoid computing it again.
    n_draws : int, default=None
        For a DBN or a DBM, tighten the bound by importance sampling, with this many
        samples of the hidden layers for each row. The result is a lower bound in
        expectation, and converges to the likelihood; a few hundred samples come close.
    random_state : int, RandomState or None, default=None
        Seeds annealing, and the samples in the bound of a DBN.
    **options
        ``method``, ``n_chains`` and ``n_steps``, as for `log_partition`.

    Returns
    -------
    ndarray of shape (n_samples,)
        In nats; for Gaussian units, a density in the input's units.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import BernoulliRBM
    >>> from skdeep.likelihood import log_likelihood
    >>> X = load_digits().data > 8
    >>> rbm = BernoulliRBM(10, n_iter=50, random_state=0).fit(X)
    >>> bool(log_likelihood(rbm, X).mean() > -22)
    True
    """
    fitted = check_likelihood_model(model, __name__)
    (POSITIVE_COUNT | NONE).check("n_draws", n_draws)
    rows = fitted.check_rows(X)
    if log_z is None:
        options.setdefault("reverse", False)
        log_z = log_partition(model, X=X, random_state=random_state, **options).log_z
    return (
        compute_unnormalized_scores(fitted, rows, draw_seed(random_state), n_draws)
        - log_z
    )
