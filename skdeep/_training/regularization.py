"""Weight penalties and constraints."""

from math import expm1

import numpy as np

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import BoltzmannMachine
from skdeep._training.config import Penalty
from skdeep._training.letter_prior import compute_letter_step
from skdeep._training.state import LikelihoodState

_MAX_SINGULAR_VALUE = 0.98


def apply_weight_penalty(
    machine: BoltzmannMachine,
    state: LikelihoodState,
    penalty: Penalty,
    decay: float,
    letter_count: int = 0,
) -> None:
    """Apply the penalty of several updates, whose rate * alpha sum to ``decay``.

    The biases compensate, so that each field at the offsets is unchanged. "l1"
    penalizes the square of each unit's mean absolute weight (Tubiana, Cocco and
    Monasson 2019). Unlike the lasso, that lets a unit grow from small weights.
    """
    backend, fraction = machine.backend, -expm1(-decay)
    for layer, weights in enumerate(machine.weights):
        below, above = (offset[None] for offset in state.offsets[layer : layer + 2])
        if letter_count and not layer:
            means = state.means[0].reshape(-1, letter_count)
            step = compute_letter_step(backend, weights, means, decay)
        elif penalty == "l2":
            machine.biases[layer] += fraction * backend.affine(above, weights.T)[0]
            machine.biases[layer + 1] += fraction * backend.affine(below, weights)[0]
            weights *= 1 - fraction
            continue
        else:
            factors = state.preconditioners[layer : layer + 2]
            step = _compute_l1_step(machine, weights, decay, *factors)
        machine.biases[layer] += backend.affine(above, step.T)[0]
        machine.biases[layer + 1] += backend.affine(below, step)[0]
        weights -= step


def _compute_l1_step(
    machine: BoltzmannMachine, weights: Array, decay: float, lower: Array, upper: Array
) -> Array:
    """Return the soft-thresholding step, preconditioned by the two layers' factors.

    Without preconditioning, the penalty would dominate along the principal directions.
    """
    backend, xp = machine.backend, machine.backend.xp
    threshold = decay * xp.mean(xp.abs(weights), axis=0)
    step = xp.maximum(xp.minimum(weights, threshold), -threshold)
    if len(lower):
        backend.add_product(step, -lower.T, backend.affine(lower, step))
        backend.add_product(step, backend.affine(step, upper.T), -upper)
    return step


def clip_singular_values(machine: BoltzmannMachine) -> None:
    """Keep the singular values of the weights between unbounded units below one.

    At one, the two layers could amplify each other without limit, and Z would diverge.
    """
    if machine.units[1].is_bounded or machine.units[0].is_bounded:
        return
    backend, xp, weights = machine.backend, machine.backend.xp, machine.weights[0]
    is_unbounded = np.broadcast_to(np.isinf(machine.units[0].high), len(weights))
    rows = backend.as_indices(np.flatnonzero(is_unbounded))
    if xp.all(xp.isfinite(weights)):  # otherwise the trainer reports the divergence
        left, values, right = xp.linalg.svd(weights[rows], full_matrices=False)
        scaled = left * xp.clip(values, None, _MAX_SINGULAR_VALUE)
        weights[rows] = backend.affine(scaled, right)
