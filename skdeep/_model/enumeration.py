"""Enumerate the states of a small machine, for the exact log Z and exact samples."""

from collections.abc import Callable, Iterator
from math import log2
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from skdeep._model.boltzmann_machine import EVEN, ODD, BoltzmannMachine, States
from skdeep.units._mixed import Block, count_joint_states, list_joint_states

# The cost is the number of enumerated states times the units summed out for each.
_FAST_COST = 2**30  # about a second
_MAX_COST = 2**36
_ENUMERATED_UNIT_COST = 8  # relative to a unit that is summed out
_BLOCK_ENTRIES = 2**18


class EnumerationPlan(NamedTuple):
    """Enumerate the layers of ``parity``, and sum out the others analytically."""

    cost: int
    state_count: int
    parity: int


def _get_blocks(machine: BoltzmannMachine, parity: int) -> list[Block]:
    return list(zip(machine.units, machine.sizes, strict=True))[parity::2]


def plan_enumeration(machine: BoltzmannMachine) -> EnumerationPlan:
    """Return the plan of the cheaper parity."""
    plans = []
    for parity in (EVEN, ODD):
        if state_count := count_joint_states(_get_blocks(machine, parity)):
            state_cost = max(sum(machine.sizes[1 - parity :: 2]), 64)
            state_cost += _ENUMERATED_UNIT_COST * sum(machine.sizes[parity::2])
            plans.append(EnumerationPlan(state_count * state_cost, state_count, parity))
    return min(plans, default=EnumerationPlan(2 * _MAX_COST, 1, EVEN))


def is_fast_to_enumerate(machine: BoltzmannMachine) -> bool:
    return plan_enumeration(machine).cost <= _FAST_COST


def _list_states(machine: BoltzmannMachine, parity: int, indices: np.ndarray) -> States:
    layers = list_joint_states(_get_blocks(machine, parity), indices)
    states = machine.create_empty_states()
    states[parity::2] = map(machine.backend.asarray, layers)
    return states


def _iter_log_marginals(
    machine: BoltzmannMachine, plan: EnumerationPlan
) -> Iterator[np.ndarray]:
    """Yield the unnormalized log-probability of every state, in blocks."""
    height = 1 + _BLOCK_ENTRIES // sum(machine.sizes)
    for start in range(0, plan.state_count, height):
        indices = np.arange(start, min(start + height, plan.state_count))
        states = _list_states(machine, plan.parity, indices)
        fields = machine.compute_fields(states, 1 - plan.parity)
        yield machine.backend.to_numpy(machine.compute_log_marginal(states, fields))


def compute_exact_log_z(machine: BoltzmannMachine) -> float:
    """Return log Z, or raise a ValueError at once if enumeration is intractable."""
    plan = plan_enumeration(machine)
    if plan.cost > _MAX_COST:
        count = (
            f"2**{log2(plan.state_count):.0f}" if plan.state_count > 1 else "continuous"
        )
        raise ValueError(
            f"The exact partition function of layers of {machine.sizes} units is a sum "
            f"over {count} states, which is intractable. Use "
            "method='ais'."
        )
    block_sums = [
        np.log(np.exp(block - block.max()).sum()) + block.max()
        for block in _iter_log_marginals(machine, plan)
    ]
    return float(logsumexp(block_sums))


def create_exact_sampler(machine: BoltzmannMachine) -> Callable[[int], States]:
    """Return a function that draws a given number of independent states."""
    plan, backend = plan_enumeration(machine), machine.backend
    log_marginals = np.concatenate(list(_iter_log_marginals(machine, plan)))
    cumulative = np.cumsum(softmax(log_marginals))[:-1]

    def sample_states(row_count: int) -> States:
        # One float32 uniform cannot resolve the rarest of millions of states.
        coarse, fine = backend.to_numpy(backend.uniform(2, row_count)).astype(float)
        indices = np.searchsorted(cumulative, coarse + fine / 2**24)
        states = _list_states(machine, plan.parity, indices)
        machine.run_half_sweep(states, 1 - plan.parity)
        return states

    return sample_states
