"""Sum or integrate over the states of one column of the visible layer."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import comb, exprel

from skdeep._model.boltzmann_machine import BoltzmannMachine
from skdeep.units._base import Ramps
from skdeep.units._discrete import ColumnGroups
from skdeep.units._registry import UNITS, Units

_RAMP_SEGMENT_COUNT = 4  # the error of a log-normalizer falls with its square
_TAIL_WIDTH = 8  # in standard deviations of a unit given the hidden layer
_BOUNDED_INTERVAL_COUNT = 32  # for each unit of resolution


class Quadrature(NamedTuple):
    """A column's states as consecutive segments, each with a linear log-density.

    A category or an atom is a segment whose two ends are the same knot.
    """

    units: Units
    span: slice  # the column's units in the visible layer
    knots: np.ndarray  # (knots, units), the states at which the density is evaluated
    ends: np.ndarray  # (2, segments), the lower and the upper knot of each segment
    measures: np.ndarray  # (segments,), the mass at a density of one
    # (segments + 1,). Level i extends from i to i + 1; a real unit's edges are states.
    edges: np.ndarray
    is_relative: bool = False  # whether the states are offsets from each row's origin

    def _integrate_segments(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the segments' masses, and the log of each row's factor on them."""
        maxima = logits[:, : len(self.knots)].max(axis=1)
        lower, upper = (logits.take(end, axis=1) - maxima[:, None] for end in self.ends)
        return self.measures * integrate_exponential(lower, upper), maxima

    def compute_log_normalizers(self, logits: np.ndarray) -> np.ndarray:
        """Return the log of each row's integral, given ``logits`` at the knots."""
        masses, log_factors = self._integrate_segments(logits)
        return log_factors + np.log(masses.sum(axis=1))

    def compute_means(self, logits: np.ndarray) -> np.ndarray:
        """Return the expected states, with each segment's mass at its midpoint."""
        masses = self._integrate_segments(logits)[0]
        masses /= masses.sum(axis=1, keepdims=True)
        return np.einsum("ij,jk", masses, self.knots[self.ends].mean(axis=0))


def integrate_exponential(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return the mean of exp(x) over x between ``lower`` and ``upper``."""
    return np.exp(np.maximum(lower, upper)) * exprel(-np.abs(upper - lower))


def _create_discrete(
    units: Units, span: slice, knots: np.ndarray, multiplicities: np.ndarray | float = 1
) -> Quadrature:
    indices, edges = np.arange(len(knots)), np.arange(len(knots) + 1.0)
    measures = np.ones(len(knots)) * multiplicities
    return Quadrature(units, span, knots, np.array([indices] * 2), measures, edges)


def _create_ordered(units: Units, span: slice, is_ramp: np.ndarray) -> Quadrature:
    """Divide each ramp into equal segments. See `UnitGroups`."""
    starts_ramp = np.append(is_ramp, False)
    (starts,) = np.nonzero(starts_ramp | ~np.append(False, is_ramp))
    counts = np.where(starts_ramp[starts], _RAMP_SEGMENT_COUNT, 1)
    levels = np.repeat(np.arange(len(starts)), counts)
    steps = np.arange(len(levels)) - (counts.cumsum() - counts)[levels]
    lower = starts[levels] * _RAMP_SEGMENT_COUNT + steps
    coordinates, ends = np.unique(
        [lower, lower + starts_ramp[starts][levels]], return_inverse=True
    )
    knots = (coordinates[:, None] / _RAMP_SEGMENT_COUNT - np.arange(len(is_ramp))).clip(
        0, 1
    )
    edges = np.append(levels + steps / _RAMP_SEGMENT_COUNT, len(starts))
    return Quadrature(units, span, knots, ends, np.diff(edges), edges)


def _create_real(
    units: Units, span: slice, weights: np.ndarray, resolution: int
) -> Quadrature:
    """Use the midpoint rule, whose error is negligible for a mixture of Gaussians."""
    is_relative = not (units.is_bounded and np.isfinite(units.low))
    if is_relative:  # binary hidden units move the mean by at most the sum of weights
        count = ceil(resolution * (np.abs(weights).sum() + _TAIL_WIDTH))
        edges = np.arange(-count, count + 1) / resolution
    else:
        edges = np.linspace(
            units.low, units.high, _BOUNDED_INTERVAL_COUNT * resolution + 1
        )
    knots = (edges[:-1] + edges[1:])[:, None] / 2
    quadrature = _create_discrete(units, span, knots, np.diff(edges))
    return quadrature._replace(edges=edges, is_relative=is_relative)


def list_column_units(layer: Units, size: int) -> list[tuple[Units, Ramps]]:
    """Return each column's unit type and units, in a visible layer of ``size``."""
    columns = [(UNITS[name], ramps) for name, ramps in layer.columns]
    return columns or [(layer, [False])] * size


def create_quadratures(
    machine: BoltzmannMachine,
    resolution: int,
    indices: Sequence[int] | None = None,
) -> list[Quadrature]:
    """Return the quadrature of each column of ``indices``, by default of all.

    An unbounded unit has ``resolution`` knots for each standard deviation of its noise.
    """
    weights = machine.backend.to_numpy(machine.weights[0])
    columns = list_column_units(machine.units[0], len(weights))
    stops = np.cumsum([len(ramps) for _, ramps in columns]).tolist()

    def create_quadrature(index: int) -> Quadrature:
        units, ramps = columns[index]
        span = slice(stops[index] - len(ramps), stops[index])
        if isinstance(units, ColumnGroups):
            if units.is_ordered:
                return _create_ordered(units, span, np.array(ramps))
            return _create_discrete(units, span, np.eye(len(ramps)))
        if (trial_count := units.trial_count) > 1:
            successes = np.arange(trial_count + 1)
            knots = successes[:, None] / trial_count
            return _create_discrete(units, span, knots, comb(trial_count, successes))
        if units.levels:
            return _create_discrete(units, span, np.sort(units.levels)[:, None])
        return _create_real(units, span, weights[span], resolution)

    return [
        *map(create_quadrature, range(len(columns)) if indices is None else indices)
    ]
