"""The pairwise couplings that hidden units induce, and the contacts that they imply."""

from collections.abc import Iterator
from copy import replace

import numpy as np

from skdeep._base.fitted_model import FittedModel
from skdeep._base.generative import GenerativeMixin
from skdeep._base.scoring import get_training_states
from skdeep._mcmc.mode_search import generate_initial_states
from skdeep._model.boltzmann_machine import ODD
from skdeep._preprocessing.alphabet import GAP
from skdeep.sequences._sites import Sites

# The chains start from stored states of training rows, so they need little burn-in.
_SWEEP_COUNT = 20


def compute_couplings(model: GenerativeMixin) -> np.ndarray:
    """Return the couplings of the Potts model that approximates ``model``.

    The coupling of letter a at site i with letter b at site j is the sum over hidden
    units of w_i(a) w_j(b) Var(h | v), averaged over the model's sequences v (Tubiana,
    Cocco and Monasson 2019). To second order in the weights, it is the mixed difference
    of the log-likelihood. For a DBN or a DBM, the sum is over the first hidden layer.

    Parameters
    ----------
    model : RBM, BernoulliRBM, DBN or DBM
        Fitted to an alignment, or to other categorical or binary columns.

    Returns
    -------
    ndarray of shape (n_sites, n_sites, n_letters, n_letters)
        Entry ``[i, j, a, b]``, with the letters of `get_alphabet`. It is zero if i
        equals j, and sums to zero over a and over b.

    Examples
    --------
    >>> from skdeep import RBM
    >>> from skdeep.sequences import compute_couplings
    >>> X = [list("GGACUUCC"), list("GCACUUGC")] * 20
    >>> compute_couplings(RBM(4, n_iter=20).fit(X)).shape
    (8, 8, 4, 4)
    """
    sites = Sites.from_estimator(model)
    site_count, letter_count = sites.values.shape
    couplings = np.zeros((site_count, site_count, letter_count, letter_count))
    for site, blocks in enumerate(_iter_couplings(sites, sites.is_known)):
        couplings[site, :site], couplings[:site, site] = blocks.mT, blocks
    return couplings


def predict_contacts(model: GenerativeMixin) -> np.ndarray:
    """Return a score for each pair of sites; a high one predicts a contact.

    It is the Frobenius norm of the pair's `compute_couplings` without the gap, minus
    the average-product correction (Dunn, Wahl and Gloor 2008). Sites that are near in
    the sequence score high too, so contacts are usually ranked at five or more apart.

    Parameters
    ----------
    model : RBM, BernoulliRBM, DBN or DBM
        Fitted to an alignment, or to other categorical or binary columns.

    Returns
    -------
    ndarray of shape (n_sites, n_sites)
        Symmetric, with a zero diagonal.

    Examples
    --------
    >>> from skdeep import RBM
    >>> from skdeep.sequences import predict_contacts
    >>> X = [list("GGACUUCC"), list("GCACUUGC")] * 20
    >>> scores = predict_contacts(RBM(4, n_iter=200, random_state=0).fit(X))
    >>> divmod(int(scores.argmax()), 8)
    (1, 6)
    """
    sites = Sites.from_estimator(model)
    # Gaps come in runs, which couple sites that need not be in contact.
    is_residue = np.array([letter != GAP for letter in sites.alphabet])
    norms = np.zeros((len(sites.values),) * 2)
    for site, blocks in enumerate(_iter_couplings(sites, is_residue)):
        norms[site, :site] = norms[:site, site] = np.linalg.matrix_norm(blocks)
    if not norms.any():
        return norms
    # The means exclude the diagonal.
    sums, site_count = norms.sum(axis=0), len(norms)
    scores = norms - np.outer(sums, sums) / sums.sum() * site_count / (site_count - 1)
    np.fill_diagonal(scores, 0)
    return scores


def _iter_couplings(sites: Sites, is_used: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each site j, the couplings ``[i, j]`` with all sites i before it."""
    weights = sites.compute_letter_weights(is_used)
    weights *= np.sqrt(_estimate_hidden_variances(sites.model))
    for site, own in enumerate(weights):
        yield np.tensordot(weights[:site], own, axes=(2, 1))


def _estimate_hidden_variances(model: FittedModel) -> np.ndarray:
    """Return the mean conditional variance of each unit of the first hidden layer."""
    stack = model.create_stack()
    machine, backend = stack[0], stack[0].backend
    backend.seed(0)
    first = replace(model, stages=model.stages[: len(model.stages) - len(stack) + 1])
    groups = get_training_states(first, machine) or [generate_initial_states(machine)]
    states = machine.create_empty_states()
    states[ODD::2] = groups[0]
    variances = []
    for _ in range(_SWEEP_COUNT):
        means = machine.run_sweep(states)[1]
        variances.append(backend.to_numpy(machine.units[1].variance(backend, means)))
    return np.mean(variances[_SWEEP_COUNT // 2 :], axis=(0, 1), dtype=float)
