"""Draw visible rows from a stack of machines, freely or with units clamped."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from skdeep._backends import Array
from skdeep._mcmc.initialization import ChainInitializer
from skdeep._mcmc.mode_jumping import jump_modes
from skdeep._mcmc.mode_search import OddStates
from skdeep._mcmc.tempering import AnnealingPath, ParallelTempering
from skdeep._model.boltzmann_machine import (
    EVEN,
    ODD,
    BoltzmannMachine,
    Clamps,
    Stack,
    States,
)
from skdeep._model.enumeration import create_exact_sampler, plan_enumeration
from skdeep._model.imputation import create_clamp, impute_by_mean_field
from skdeep._model.mean_field import propagate_up

# The default sweep counts: with `init` or clamps, without, and after an exact sample.
_CONDITIONAL_STEP_COUNT, _FREE_STEP_COUNT, _EXACT_STEP_COUNT = 1000, 500, 10
_JUMP_INTERVAL = 5
_MIN_CHAIN_COUNT, _MAX_AUTOCORRELATION = 1000, 0.2  # for the reuse of chains
_MAX_ENUMERATION_COST = 2**27  # above it, AIS is faster than exact sampling


def initialize_at_visible(machine: BoltzmannMachine, visible: Array) -> States:
    """Return chains whose hidden layers are sampled from an upward pass."""
    means = propagate_up([machine], visible)
    hidden = range(1, len(machine))
    return [visible, *(machine.sample_layer(layer, means[layer]) for layer in hidden)]


def _sample_down(stack: Sequence[BoltzmannMachine], states: Array) -> Array:
    """Sample the lowest hidden layer, given the last machine's first hidden layer."""
    for machine in reversed(stack[1:]):
        states = machine.compute_conditional(0, None, states, sample=True)[1]
    return states


def _compute_observed_log_likelihood(
    machine: BoltzmannMachine, hidden: Array, visible: Array
) -> Array:
    """Return log p(the entries of ``visible`` that are not NaN | hidden) + constant."""
    backend, xp = machine.backend, machine.backend.xp
    is_free = xp.isnan(visible)
    field = xp.where(is_free, 0.0, machine.compute_field(0, None, hidden))
    observed = xp.where(is_free, 0.0, visible)
    return machine.units[0].log_probability(backend, field, observed)


def _sample_dbn_posterior(
    stack: Stack, states: States, visible: Array, clamps: Clamps, step_count: int
) -> Array:
    """Return a DBN's lowest hidden layer, given the observed entries of ``visible``.

    A sweep of the top RBM and a downward pass leave the prior invariant, so the
    Metropolis-Hastings ratio is that of the likelihoods of the observed entries.
    """
    top, backend, xp = stack[-1], stack[0].backend, stack[0].backend.xp
    hidden = _sample_down(stack[:-1], states[0])
    current = _compute_observed_log_likelihood(stack[0], hidden, visible)
    for _ in range(step_count):
        proposal = list(states)
        top.run_half_sweep(proposal, ODD, None, clamps)
        top.run_half_sweep(proposal, EVEN)
        proposed_hidden = _sample_down(stack[:-1], proposal[0])
        proposed = _compute_observed_log_likelihood(stack[0], proposed_hidden, visible)
        is_accepted = xp.log1p(-backend.uniform(len(current))) < proposed - current
        states[0] = xp.where(is_accepted[:, None], proposal[0], states[0])
        hidden = xp.where(is_accepted[:, None], proposed_hidden, hidden)
        current = xp.where(is_accepted, proposed, current)
    return hidden


@dataclass
class Sampler:
    """Samples the lowest hidden layer, from which the caller samples visible rows.

    Each sample has its own chain, except that many unclamped samples with default
    settings reuse chains after their states have decorrelated.
    """

    stack: Stack
    training_states: list[OddStates]  # of the top machine
    sample_count: int  # over all calls of `sample_hidden`
    step_count: int | None
    temperature_count: int
    # The reusable chains, in blocks: their states, and their last means.
    _pool: deque[tuple[States, States]] = field(default_factory=deque)

    @cached_property
    def _path(self) -> AnnealingPath:
        return AnnealingPath.from_pilot_run(self.stack[-1])[0]

    @cached_property
    def _sample_exactly(self) -> Callable[[int], States]:
        return create_exact_sampler(self.stack[-1])

    @cached_property
    def _initializer(self) -> ChainInitializer:
        step_count = max((self.step_count or _FREE_STEP_COUNT) // 2, 1)
        return ChainInitializer(
            self.stack[-1], self.training_states, self.sample_count, step_count
        )

    def sample_hidden(
        self,
        count: int,
        init: Array | None = None,
        visible: Array | None = None,
        top: Array | None = None,
    ) -> Array:
        """Start from ``init``, and clamp ``visible`` and ``top`` except where NaN."""
        if init is None and visible is None and top is None:
            return self._run_free_chains(count)
        return self._run_conditional_chains(count, init, visible, top)

    def _run_free_chains(self, count: int) -> Array:
        machine = self.stack[-1]
        if plan_enumeration(machine).cost <= _MAX_ENUMERATION_COST:
            step_count = self.step_count or _EXACT_STEP_COUNT
            return self._run_sweeps(self._sample_exactly(count), step_count, {})
        step_count = self.step_count or _FREE_STEP_COUNT
        step_count -= step_count // 2  # the initializer has used the other half
        if self.temperature_count > 1:
            states = self._initializer.sample_states(count)
            self._run_jumping_sweeps(states, step_count // 2 + 1)
            return self._run_sweeps(states, step_count - step_count // 2, {})
        pool_sizes = [len(states[1]) for states, _ in self._pool]
        if (
            sum(pool_sizes) >= min(_MIN_CHAIN_COUNT, self.sample_count)
            and pool_sizes[0] >= count
        ):
            states, means = self._pool.popleft()
            means = self._decorrelate(states, means, step_count)
        else:
            states = self._initializer.sample_states(count)
            means = self._run_jumping_sweeps(states, step_count)
        if self.step_count is None:
            self._pool.append((states, means))
        return _sample_down(self.stack, states[1][:count])

    def _run_jumping_sweeps(self, states: States, step_count: int) -> States:
        for step in range(step_count):
            if step % _JUMP_INTERVAL == 0 and self._initializer.is_ais_reliable:
                jump_modes(self._initializer.proposal, states)
            means = self.stack[-1].run_sweep(states)
        return means

    def _decorrelate(
        self, states: States, means: States, max_step_count: int
    ) -> States:
        """Advance the chains until they are nearly uncorrelated with ``means``."""
        xp = self.stack[0].backend.xp
        initial = means[1] - xp.mean(means[1], axis=0)
        threshold = _MAX_AUTOCORRELATION * xp.sum(initial * initial)
        for _ in range(max_step_count // _JUMP_INTERVAL):
            means = self._run_jumping_sweeps(states, _JUMP_INTERVAL)
            if xp.sum(initial * means[1]) <= threshold:
                break
        return means

    def _run_conditional_chains(
        self, count: int, init: Array | None, visible: Array | None, top: Array | None
    ) -> Array:
        *directed, machine = self.stack
        step_count = self.step_count or _CONDITIONAL_STEP_COUNT
        layers = {len(machine) - 1: top, 0: None if directed else visible}
        observed = {layer: rows for layer, rows in layers.items() if rows is not None}
        clamps = self._create_clamps(observed, 1)
        if init is None and directed and visible is not None:
            init = impute_by_mean_field(directed[0], visible)
        if init is None:
            states = self._path.anneal(count, max(step_count // 2, 1), clamps)
            step_count -= step_count // 2
        else:
            states = initialize_at_visible(machine, propagate_up(directed, init)[-1])
            if directed:
                states[0] = machine.sample_layer(0, states[0])
            for layer, clamp in clamps.items():
                states[layer] = clamp(states[layer])
        if directed and visible is not None:
            return _sample_dbn_posterior(
                self.stack, states, visible, clamps, step_count
            )
        return self._run_sweeps(states, step_count, observed)

    def _create_clamps(self, observed: dict[int, Array], copy_count: int) -> Clamps:
        backend = self.stack[0].backend
        return {
            layer: create_clamp(backend, backend.xp.tile(rows, (copy_count, 1)))
            for layer, rows in observed.items()
        }

    def _run_sweeps(
        self, states: States, step_count: int, observed: dict[int, Array]
    ) -> Array:
        """Return the lowest hidden layer. The caller completes the last sweep."""
        machine, count = self.stack[-1], len(states[1])
        clamps = self._create_clamps(observed, self.temperature_count)
        kernel: BoltzmannMachine | ParallelTempering = machine
        if self.temperature_count > 1:
            kernel = ParallelTempering(self._path, count, self.temperature_count)
            tile = machine.backend.xp.tile
            states = [tile(state, (self.temperature_count, 1)) for state in states]
        for _ in range(step_count - 1):
            kernel.run_sweep(states, clamps=clamps)
        return _sample_down(self.stack, states[1][:count])
