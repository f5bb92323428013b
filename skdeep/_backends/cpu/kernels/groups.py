"""Kernels for the distributions of `UnitGroups`."""

from typing import Any

import numpy as np

from skdeep._backends.cpu.jit.compiler import jit_inline
from skdeep._backends.cpu.kernels.elementwise import clipped_exp
from skdeep._backends.cpu.kernels.tasks import get_task_rows, jit_over_rows
from skdeep._backends.reference import (
    MAX_QUANTILE,
    MIN_RAMP_RATE,
    RAMP_SERIES,
    RAMP_SERIES_LIMIT,
    Array,
)

type Groups = tuple[Array, Array, Array, Array]  # the fields of `UnitGroups`


@jit_inline
def _compute_odds(field: Array, groups: Groups, maxima: Array, odds: Array) -> None:
    """Write each group's maximum logit, and each level's exp(logit - maximum)."""
    edges, are_ordered, zero = groups[0], groups[1], odds.dtype.type(0)
    for group in range(len(are_ordered)):
        start, stop = np.uint64(edges[group]), np.uint64(edges[group + 1])
        is_ordered = are_ordered[group]
        logit, maximum = zero, zero if is_ordered else field[start]
        for i in range(start, stop):
            logit = logit + field[i] if is_ordered else field[i]
            odds[i], maximum = logit, logit if logit > maximum else maximum
        maxima[group] = maximum
        for i in range(start, stop):
            odds[i] -= maximum
    for i in range(len(odds)):
        odds[i] = clipped_exp(odds[i])


@jit_inline
def _integrate_ramp(slope: Any, lower: Any, upper: Any, like: Array) -> tuple[Any, Any]:
    """Return the mass and first moment of a ramp, in the dtype of ``like``."""
    real = like.dtype.type
    if abs(slope) >= real(RAMP_SERIES_LIMIT):
        inverse = real(1) / slope
        mass = (upper - lower) * inverse
        # Clipped odds do not match the slope, which can make the moment negative.
        return mass, max((upper - mass) * inverse, real(0))
    series = real(0)
    for index in range(len(RAMP_SERIES)):
        series = series * slope + real(RAMP_SERIES[index])
    return upper - slope * lower * series, lower * series


@jit_inline
def _sample_within_ramp(slope: Any, survival: Any, like: Array) -> Any:
    """Return the state that a ramp exceeds with the probability ``survival``."""
    real = like.dtype.type
    rate, one = max(abs(slope), real(MIN_RAMP_RATE)), real(1)
    decay = (survival if slope > 0 else one - survival) * np.expm1(-rate)
    distance = min(-np.log1p(max(decay, real(-MAX_QUANTILE))) / rate, one)
    return one - distance if slope > 0 else distance


@jit_inline
def _sample_group(
    state: Array, field: Array, tails: Array, groups: Groups, group: int, target: Any
) -> None:
    """Write the state above which the group's unnormalized mass is ``target``.

    ``tails`` holds the mass from each unit to the end of its group.
    """
    edges, are_ordered, is_ramp, _ = groups
    start, stop = np.uint64(edges[group]), np.uint64(edges[group + 1])
    real, is_ordered, end = state.dtype.type, are_ordered[group], start
    for i in range(start, stop):
        state[i] = is_ordered & (tails[i] > target)
        end += np.uint64(tails[i] > target)
    last = max(end, start + np.uint64(1)) - np.uint64(1)
    if not is_ordered:
        state[last] = 1
    elif end > start and is_ramp[last]:
        later = tails[end] if end < stop else real(0)
        survival = (target - later) / (tails[last] - later)
        state[last] = _sample_within_ramp(field[last], survival, state)


@jit_over_rows
def normalize_groups(
    task_index: int,
    worker_index: int,
    means: Array,
    field: Array,
    groups: Groups,
    scratch: Array,
    log_normalizers: Array,
    states: Array,
    uniforms: Array,
) -> None:
    """Write ``means``, and also ``log_normalizers`` and ``states`` unless empty."""
    (edges, are_ordered, is_ramp, has_atom), real = groups, means.dtype.type
    maxima, base_odds = scratch[3 * worker_index], scratch[3 * worker_index + 1]
    tails = scratch[3 * worker_index + 2]
    for row in get_task_rows(field, task_index):
        odds, slopes, log_normalizer = means[row], field[row], 0.0
        _compute_odds(slopes, groups, maxima, odds)
        # The coordinate 0 of an ordered group has no unit, and its logit is zero.
        for group in range(len(are_ordered)):
            base_odds[group] = clipped_exp(-maxima[group])
        for group in range(len(are_ordered)):
            start, stop, total = edges[group], edges[group + 1], real(0)
            is_ordered = are_ordered[group]
            for offset in range(stop - start):
                unit = np.uint64(stop - 1 - offset)
                mass = moment = odds[unit] if has_atom[unit] else real(0)
                if is_ramp[unit]:
                    is_first = offset == stop - 1 - start
                    lower = base_odds[group] if is_first else odds[unit - np.uint64(1)]
                    mass, moment = _integrate_ramp(
                        slopes[unit], lower, odds[unit], odds
                    )
                odds[unit] = total + moment if is_ordered else moment
                total += mass
                tails[unit] = total
            total += base_odds[group] if is_ordered and not is_ramp[start] else real(0)
            inverse = real(1) / total
            for i in range(np.uint64(start), np.uint64(stop)):
                odds[i] *= inverse
            if len(log_normalizers):
                log_normalizer += np.float64(maxima[group]) + np.log(np.float64(total))
            if len(states):
                target = total * uniforms[min(row, len(uniforms) - 1), group]
                _sample_group(states[row], slopes, tails, groups, group, target)
        if len(log_normalizers):
            log_normalizers[row] = log_normalizer


@jit_over_rows
def sample_groups(
    task_index: int, _: int, out: Array, means: Array, uniforms: Array, groups: Groups
) -> None:
    """Sample each group by inverse CDF; ``uniforms`` may be a single row."""
    edges, are_ordered = groups[0], groups[1]
    for row in get_task_rows(means, task_index):
        mean, state = means[row], out[row]
        quantiles = uniforms[min(row, len(uniforms) - 1)]
        for group in range(len(quantiles)):
            start, stop = np.uint64(edges[group]), np.uint64(edges[group + 1])
            quantile, cdf, level = quantiles[group], mean.dtype.type(0), np.uint64(0)
            if are_ordered[group]:
                for i in range(start, stop):
                    state[i] = quantile < mean[i]
                continue
            for i in range(start, stop):
                cdf += mean[i]
                level += np.uint64(cdf <= quantile)
                state[i] = 0
            state[min(start + level, stop - np.uint64(1))] = 1
