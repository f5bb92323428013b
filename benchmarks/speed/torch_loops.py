"""Baseline implementations in optimized plain torch.

They work in place and in the precision of their input, without autograd or a
DataLoader. They omit centering, weight decay and damping, which skdeep's times include.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus


def _sample_bernoulli(means: Tensor) -> Tensor:
    return torch.rand_like(means).lt_(means)  # faster than torch.bernoulli on a CPU


def _compute_mean(bias: Tensor, states: Tensor, weights: Tensor) -> Tensor:
    return torch.addmm(bias, states, weights).sigmoid_()


def _compute_base_logits(X: Tensor) -> Tensor:
    return X.mean(0).logit(1e-3)


def _initialize_parameters(
    X: Tensor, sizes: list[int]
) -> tuple[list[Tensor], list[Tensor]]:
    torch.manual_seed(0)
    shapes = pairwise([X.shape[1], *sizes])
    weights = [
        0.01 * torch.randn(shape, device=X.device).to(X.dtype) for shape in shapes
    ]
    return weights, [_compute_base_logits(X), *(X.new_zeros(size) for size in sizes)]


def _iter_batches(X: Tensor, batch_size: int, n_epochs: int) -> Iterator[Tensor]:
    """Yield full batches of shuffled rows."""
    for _ in range(n_epochs):
        order = torch.randperm(len(X), device=X.device)
        for rows in order[: len(X) - len(X) % batch_size].split(batch_size):
            yield X.index_select(0, rows)


def _iter_updates(
    X: Tensor, batch_size: int, n_epochs: int, rate: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield a batch, and a step size for each of its rows and then for each chain.

    The rate decays linearly to zero, which improves the model at no extra cost.
    """
    # In float32, because bfloat16 would round the decrement away.
    rates = X.new_tensor([rate, -rate], dtype=torch.float32)
    step_sizes = rates.repeat_interleave(batch_size) / batch_size
    decrement = step_sizes / (n_epochs * (len(X) // batch_size))
    for rows in _iter_batches(X, batch_size, n_epochs):
        yield rows, step_sizes.to(X.dtype)
        step_sizes -= decrement


def fit_rbm(
    X: Tensor, n_hidden: int, batch_size: int, n_epochs: int, rate: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Train by PCD-1. Data and chains are stacked, so that a step is three products."""
    (weights,), (visible_bias, hidden_bias) = _initialize_parameters(X, [n_hidden])
    chains = X.new_zeros(batch_size, n_hidden)
    for rows, step_sizes in _iter_updates(X, batch_size, n_epochs, rate):
        visible = torch.cat(
            [rows, _sample_bernoulli(_compute_mean(visible_bias, chains, weights.T))]
        )
        hidden = _compute_mean(hidden_bias, visible, weights)
        chains = _sample_bernoulli(hidden[batch_size:])
        hidden_bias.addmv_(hidden.T, step_sizes)
        visible_bias.addmv_(visible.T, step_sizes)
        weights.addmm_(visible.T, hidden.mul_(step_sizes[:, None]))
    return weights, visible_bias, hidden_bias


def transform(X: np.ndarray, weights: Tensor, bias: Tensor) -> np.ndarray:
    """Return an RBM's hidden means; input and output are float32 host arrays."""
    return (
        _compute_mean(bias, torch.from_numpy(X).to(weights), weights)
        .float()
        .cpu()
        .numpy()
    )


def fit_dbn(
    X: Tensor, sizes: list[int], batch_size: int, n_epochs: int, rate: float
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Train each RBM on the means of the one below."""
    layers: list[tuple[Tensor, Tensor, Tensor]] = []
    for size in sizes:
        if layers:
            X = _compute_mean(layers[-1][2], X, layers[-1][0])
        layers.append(fit_rbm(X, size, batch_size, n_epochs, rate))
    return layers


def fit_dbm(
    X: Tensor, sizes: list[int], batch_size: int, n_epochs: int, rate: float
) -> tuple[list[Tensor], list[Tensor]]:
    """Train two layers jointly: an upward pass, 2 mean-field sweeps, 1 Gibbs sweep."""
    weights, biases = _initialize_parameters(X, sizes)
    lower, upper = weights
    chains = X.new_zeros(batch_size, sizes[0])
    for rows, step_sizes in _iter_updates(X, batch_size, n_epochs, rate):
        visible = torch.cat(
            [rows, _sample_bernoulli(_compute_mean(biases[0], chains, lower.T))]
        )
        field, chain_field = torch.addmm(biases[1], visible, lower).split(batch_size)
        top = _compute_mean(biases[2], field.sigmoid(), upper)
        for _ in range(2):
            middle = _compute_mean(field, top, upper.T)
            top = _compute_mean(biases[2], middle, upper)
        chain_top = _sample_bernoulli(_compute_mean(biases[2], chains, upper))
        chain_middle = _compute_mean(chain_field, chain_top, upper.T)
        chains = _sample_bernoulli(chain_middle)
        middle, top = torch.cat([middle, chain_middle]), torch.cat([top, chain_top])
        for bias, states in zip(biases, [visible, middle, top], strict=True):
            bias.addmv_(states.T, step_sizes)
        middle.mul_(step_sizes[:, None])
        lower.addmm_(visible.T, middle)
        upper.addmm_(middle.T, top)
    return weights, biases


def run_mean_field(
    X: Tensor, weights: list[Tensor], biases: list[Tensor], initial_top: Tensor
) -> np.ndarray:
    """Return a two-layer DBM's top means, iterating each row to a tolerance of 1e-4."""
    lower, upper = weights
    field = torch.addmm(biases[0], X, lower)
    middle = (field + upper @ initial_top).sigmoid_()
    top = _compute_mean(biases[1], middle, upper)
    result, rows = top.clone(), torch.arange(len(X), device=X.device)
    for _ in range(200):
        new_middle = _compute_mean(field, top, upper.T)
        new_top = _compute_mean(biases[1], new_middle, upper)
        is_active = middle.sub_(new_middle).abs_().amax(1) > 1e-4
        is_active |= top.sub_(new_top).abs_().amax(1) > 1e-4
        middle, top = new_middle, new_top
        if not is_active.all():
            result[rows[~is_active]] = top[~is_active]
            rows, field, middle, top = (
                values[is_active] for values in (rows, field, middle, top)
            )
        if not len(rows):
            break
    result[rows] = top
    return result.float().cpu().numpy()


def run_gibbs(
    visible: Tensor, weights: Tensor, biases: list[Tensor], n_steps: int
) -> np.ndarray:
    """Run an RBM's Gibbs chains from the given rows."""
    for _ in range(n_steps):
        hidden = _sample_bernoulli(_compute_mean(biases[1], visible, weights))
        visible = _sample_bernoulli(_compute_mean(biases[0], hidden, weights.T))
    return visible.float().cpu().numpy()


def estimate_log_partition(
    X: Tensor, weights: Tensor, biases: list[Tensor], n_chains: int, n_steps: int
) -> float:
    """Estimate an RBM's log Z by annealing from the base rates of the rows X."""
    base = _compute_base_logits(X)
    bias_difference = biases[0] - base
    log_weights = X.new_zeros(n_chains, dtype=torch.float64)
    visible = _sample_bernoulli(base.sigmoid().expand(n_chains, -1))
    for previous_beta, beta in pairwise(np.linspace(0, 1, n_steps + 1).tolist()):
        field = torch.addmm(biases[1], visible, weights)
        previous_field, field = previous_beta * field, field.mul_(beta)
        log_weights += softplus(field).sub_(softplus(previous_field)).sum(1)
        log_weights += (beta - previous_beta) * (visible @ bias_difference)
        hidden = _sample_bernoulli(field.sigmoid_())
        field = torch.addmm(
            base + beta * bias_difference, hidden, weights.T, alpha=beta
        )
        visible = _sample_bernoulli(field.sigmoid_())
    base_log_z = float(softplus(base).sum()) + weights.shape[1] * np.log(2)
    return base_log_z + float(log_weights.logsumexp(0)) - np.log(n_chains)
