"""Convert the distribution of a column's units to that of its values."""

from typing import NamedTuple

import numpy as np

from skdeep._model.conditionals import Conditional
from skdeep._model.quadrature import integrate_exponential
from skdeep._preprocessing.column_codes import CategoricalCode, OrderedCode
from skdeep._preprocessing.marginals import compute_value_posteriors
from skdeep._preprocessing.rules import OneHotRule, find_allowed_levels
from skdeep._preprocessing.table_encoder import TableEncoder

_MAX_POSITION = 1e6  # beyond the state of any real unit
_MIN_SLOPE = 1e-9  # keeps the inverse CDF of a uniform segment defined
_EDGE_MARGIN = 1e-9  # keeps a position strictly inside its segment


class ColumnDistribution(NamedTuple):
    """A distribution of *positions* for each row, and their monotone map to values.

    Positions are those of `OrderedCode`, in which level i extends from i to i + 1, or
    the states of a real unit. Within a segment the log-density is linear.
    """

    bounds: np.ndarray  # (2, rows, segments)
    log_densities: np.ndarray  # at the bounds; unnormalized
    is_allowed: np.ndarray  # (rows, segments), by the table's rules
    # The piecewise linear map, as two nondecreasing arrays.
    positions: np.ndarray
    values: np.ndarray

    def _to_values(self, positions: np.ndarray) -> np.ndarray:
        return np.interp(positions, self.positions, self.values)

    def _compute_masses(self) -> np.ndarray:
        # Excluded segments may hold nearly all the mass, so they do not set the scale.
        maxima = np.where(self.is_allowed, self.log_densities, -np.inf).max(axis=(0, 2))
        logits = (self.log_densities - maxima[:, None]).clip(max=0)
        masses = integrate_exponential(*logits) * (self.bounds[1] - self.bounds[0])
        masses = np.ascontiguousarray(masses * self.is_allowed)
        return masses / masses.sum(axis=1, keepdims=True)

    def restrict_segments(self, is_allowed: np.ndarray) -> ColumnDistribution:
        """Exclude further segments, except in a row that would have none left."""
        is_allowed = is_allowed & self.is_allowed
        is_feasible = is_allowed.any(axis=1, keepdims=True)
        return self._replace(
            is_allowed=np.where(is_feasible, is_allowed, self.is_allowed)
        )

    def truncate_values(self, limits: np.ndarray) -> ColumnDistribution:
        """Condition each row on values strictly between its two ``limits``."""
        low, high = np.interp(limits, self.values, self.positions)[..., None]
        (starts, stops), (lower, upper) = self.bounds, self.log_densities
        clipped = np.array([np.maximum(starts, low), np.minimum(stops, high)])
        is_inside = clipped[0] < clipped[1]
        bounds = np.where(is_inside, clipped, self.bounds)
        log_densities = lower + (upper - lower) * (bounds - starts) / (stops - starts)
        truncated = self._replace(bounds=bounds, log_densities=log_densities)
        return truncated.restrict_segments(is_inside)

    def compute_probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return the mass at each of ``values``, if each segment is a single value."""
        indices = np.searchsorted(values, self._to_values(self.bounds.mean(axis=0)))
        result = np.zeros((len(indices), len(values)))
        rows = np.arange(len(indices))[:, None]
        np.add.at(result, (rows, indices), self._compute_masses())
        return result

    def compute_quantiles(self, quantiles: np.ndarray) -> np.ndarray:
        """Return the smallest value at which the CDF reaches each of ``quantiles``."""
        masses = self._compute_masses()
        cdf, rows = masses.cumsum(axis=1), np.arange(len(masses))[:, None]
        targets = quantiles * cdf[:, -1:]
        segments = np.transpose([(cdf < t[:, None]).sum(axis=1) for t in targets.T])
        excess = (cdf[rows, segments] - targets) / masses[rows, segments]
        (starts, stops), (lower, upper) = (
            each[:, rows, segments] for each in (self.bounds, self.log_densities)
        )
        # The density decays exponentially with the distance from the denser end.
        rates, is_rising = np.abs(upper - lower).clip(_MIN_SLOPE), upper > lower
        enclosed = np.where(is_rising, excess, 1 - excess).clip(0, 1 - _EDGE_MARGIN)
        distances = -np.log1p(enclosed * np.expm1(-rates)) / rates
        fractions = np.where(is_rising, 1 - distances, distances)
        fractions = fractions.clip(_EDGE_MARGIN, 1 - _EDGE_MARGIN)
        return self._to_values(starts + fractions * (stops - starts))


def _create_discrete(masses: np.ndarray, values: np.ndarray) -> ColumnDistribution:
    """Return the distribution with one segment for each of the sorted ``values``."""
    edges = np.arange(len(values) + 1.0)
    shape, is_allowed = (2, *masses.shape), np.ones(masses.shape, bool)
    return ColumnDistribution(
        np.broadcast_to(np.array([edges[:-1], edges[1:]])[:, None], shape),
        np.broadcast_to(np.log(masses.clip(np.finfo(float).tiny)), shape),
        is_allowed,
        edges.repeat(2)[1:-1],
        values.repeat(2),
    )


def _decode_unit(encoder: TableEncoder, index: int, states: np.ndarray) -> np.ndarray:
    unit = encoder.first_units[index]
    return encoder.offset[unit] + encoder.scale[unit] * states


def list_discrete_values(
    encoder: TableEncoder, index: int, levels: tuple[float, ...]
) -> np.ndarray | None:
    """Return a column's sorted values; None unless each of its levels is one value.

    ``levels`` are those of the column's unit type.
    """
    code = encoder.codes[index]
    if isinstance(code, CategoricalCode):
        return code.values
    if isinstance(code, OrderedCode):
        lows, highs = code.level_bounds
        return np.unique(lows) if (lows == highs).all() else None
    values = np.sort(_decode_unit(encoder, index, np.array(levels)))
    if (marginals := encoder.marginals) and index in marginals.columns:
        is_used = (marginals.weights > 0) & (marginals.columns == index)
        if not np.isin(marginals.values[is_used], values).all():
            return None
    return values if levels else None


def _decode_levels(
    encoder: TableEncoder, index: int, conditional: Conditional
) -> ColumnDistribution:
    """Return the distribution of a column that is one unit with a few states."""
    quadrature = conditional.quadrature
    units, states = quadrature.units, quadrature.knots[:, 0]
    masses = np.exp(conditional.log_densities) * quadrature.measures
    if (values := list_discrete_values(encoder, index, units.levels)) is not None:
        transition = np.eye(len(states))
        if units.trial_count > 1:  # the value is that of one trial
            transition = np.transpose([1 - states, states])
    else:  # a gray level, which `sample` draws in the same way
        marginals = encoder.marginals
        assert marginals is not None
        (column,) = np.nonzero(marginals.columns == index)
        probabilities = encoder.encode_marginals(marginals)[1][:, column]
        posteriors = compute_value_posteriors(
            marginals.weights[:, column], probabilities, units.trial_count
        )
        order = np.argsort(marginals.values[:, column[0]])
        values, transition = marginals.values[order, column], posteriors[order, :, 0].T
    return _create_discrete(np.einsum("ij,jk", masses, transition), values)


def _decode_conditional(
    encoder: TableEncoder, index: int, conditional: Conditional
) -> ColumnDistribution:
    code, quadrature = encoder.codes[index], conditional.quadrature
    if isinstance(code, CategoricalCode):
        return _create_discrete(np.exp(conditional.log_densities), code.values)
    if quadrature.units.levels:
        return _decode_levels(encoder, index, conditional)
    if code:
        positions, values = code.positions, code.values
    else:
        positions = np.array([-_MAX_POSITION, _MAX_POSITION])
        values = _decode_unit(encoder, index, positions)
    edges = quadrature.edges + conditional.origins[:, None]
    return ColumnDistribution(
        np.array([edges[:, :-1], edges[:, 1:]]),
        np.array([conditional.log_densities[:, end] for end in quadrature.ends]),
        np.ones((len(edges), len(quadrature.measures)), bool),
        positions,
        values,
    )


def _apply_level_rules(
    distribution: ColumnDistribution,
    encoder: TableEncoder,
    index: int,
    observed: np.ndarray,
) -> ColumnDistribution:
    rows = encoder.locate_levels(observed)
    if (is_allowed := find_allowed_levels(encoder.rules, rows).get(index)) is not None:
        levels = distribution.bounds[:, 0].mean(axis=0).astype(int)
        distribution = distribution.restrict_segments(is_allowed[:, levels])
    for rule in encoder.rules:
        if isinstance(rule, OneHotRule) and index in rule.columns:
            violations = []
            for level in (0, 1):
                rows.levels[:, index] = level
                violations.append(rule.find_violations(rows))
            distribution = distribution.restrict_segments(~np.transpose(violations))
    return distribution


def create_distribution(
    encoder: TableEncoder, index: int, conditional: Conditional, observed: np.ndarray
) -> ColumnDistribution:
    """Return a column's distribution among the values that the table's rules allow.

    ``observed`` holds the rows as numbers, with NaN in that column.
    """
    distribution = _decode_conditional(encoder, index, conditional)
    if not any(index in rule.columns for rule in encoder.rules):
        return distribution
    signs = np.array([[-1], [1]])
    limits = np.full((2, *observed.shape), signs[..., None] * np.inf)
    for values in limits:
        encoder.enforce_order(values, observed)
    limits, code = limits[..., index], encoder.codes[index]
    # A value on a grid stands for the positions that round to it.
    margin = code.grid[1] / 2 if isinstance(code, OrderedCode) and code.grid else 0
    limits = np.nextafter(limits + signs * margin, signs * np.inf)
    distribution = _apply_level_rules(distribution, encoder, index, observed)
    return distribution.truncate_values(limits)
