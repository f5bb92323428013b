"""The maps between a column's values and the coordinate of its group of units.

A code divides a column into levels. See `UnitGroups` for coordinates, ramps and atoms.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import exprel, softmax

_FLOAT32_EPSILON = 2.0**-23
_POSITION_MARGIN = 1e-9  # keeps a position strictly inside its level
MIN_LEVEL_MASS = 1e-12  # keeps the mean over the allowed levels defined
# The slopes at which a ramp's mean is tabulated, and the nodes of its quadrature.
MAX_ASINH_SLOPE = 6
_TABLE_SLOPES, _NODE_COUNT = np.sinh(MAX_ASINH_SLOPE * np.linspace(-1, 1, 97)), 512
# In rows: a level's mass that is uniform over its range, and the mass of each tail. A
# range ends at a mean of five rows, so about two rows lie beyond it.
_BACKGROUND_ROW_COUNT, _TAIL_ROW_COUNT, _POINT_TAIL_ROW_COUNT = 1.0, 2.0, 0.5
_MAX_TAIL_DISTANCE = 1e300  # in multiples of the tail's scale


class _LevelMixtures(NamedTuple):
    """The components of each level's distribution. A tail's side is on axis 0."""

    inner_masses: np.ndarray  # of the quantile function
    background_densities: np.ndarray  # uniform between the level's bounds
    tail_masses: np.ndarray
    tail_coverages: np.ndarray  # the fraction of the tail that its truncation keeps
    tail_distances: np.ndarray  # the mean distance from the level's bound
    tail_scales: np.ndarray
    limits: np.ndarray  # the smallest and the largest value that the level scores


@dataclass
class CategoricalCode:
    """One level for each of the sorted ``values``."""

    values: np.ndarray

    @property
    def is_ramp(self) -> np.ndarray:
        return np.zeros(len(self.values), bool)

    @property
    def level_count(self) -> int:
        return len(self.values)

    @cached_property
    def tolerances(self) -> np.ndarray:
        """A fractional category must match in both float32 and float64."""
        values, spacing = self.values, np.diff(self.values).min(initial=np.inf)
        tolerances = np.minimum(_FLOAT32_EPSILON * np.abs(values), spacing / 3)
        return np.where(values % 1 != 0, tolerances, 0)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return the level of each value; NaN if it is missing or unknown."""
        levels = np.searchsorted((self.values + self.tolerances)[:-1], values)
        is_match = np.abs(values - self.values[levels]) <= self.tolerances[levels]
        return np.where(is_match, levels, np.nan)

    find_levels = encode

    def predict(
        self, means: np.ndarray, is_allowed: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the most probable value, among any allowed levels of each row."""
        scores = means if is_allowed is None else means + is_allowed
        return self.values[scores.argmax(axis=1)]

    def sample(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.predict(states)


@dataclass
class OrderedCode:
    """Levels that are intervals, each either an atom or a ramp.

    Within a level, values follow a piecewise linear quantile function of the training
    data. A value's *position* is its level plus its quantile within that level. In a
    ramp, the model sees that quantile and can tilt its density. In an atom it cannot.
    """

    cuts: np.ndarray  # the lower bound of each level but the first
    is_ramp: np.ndarray  # for each unit
    # The quantile function, as two nondecreasing arrays. A frequent value is repeated.
    positions: np.ndarray
    values: np.ndarray
    training_means: np.ndarray  # of each level; a code without ramps predicts these
    row_counts: np.ndarray | None = None  # of each level; None to score only the level
    # All values are origin + k * step, with this many decimals. None without a grid.
    grid: tuple[float, float, int] | None = None

    @property
    def level_count(self) -> int:
        return len(self.cuts) + 1

    @cached_property
    def level_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """Each level's first coordinate, and whether it is a ramp."""
        starts_ramp = np.append(self.is_ramp, False)
        (starts,) = np.nonzero(starts_ramp | ~np.append(False, self.is_ramp))
        return starts, starts_ramp[starts]

    @cached_property
    def _level_indices(self) -> np.ndarray:
        """Each level's first and last index into ``positions`` and ``values``."""
        levels = np.arange(self.level_count)
        first = np.searchsorted(self.positions, levels, "right") - 1
        return np.array([first, np.searchsorted(self.positions, levels + 1)])

    @cached_property
    def level_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The smallest and the largest value that each level can sample."""
        lows, highs = self.values[self._level_indices]
        return lows, highs

    @cached_property
    def encoding_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Increasing values and their coordinates; a frequent one has its mid-rank."""
        starts, is_ramp = self.level_coordinates
        cuts = self.cuts[np.isfinite(self.cuts)]
        inner = np.setdiff1d(self.values, np.append(cuts, np.nextafter(cuts, -np.inf)))
        first = self.positions[np.searchsorted(self.values, inner)]
        last = self.positions[np.searchsorted(self.values, inner, "right") - 1]
        levels, after = np.searchsorted(cuts, inner, "right"), np.arange(len(cuts)) + 1
        quantiles = ((first + last) / 2 - levels).clip(0, 1)
        values = np.concatenate([inner, np.nextafter(cuts, -np.inf), cuts])
        coordinates = [starts[levels] + is_ramp[levels] * quantiles]
        coordinates += [(starts + is_ramp)[after - 1], starts[after]]
        order = np.argsort(values, kind="stable")
        return values[order], np.concatenate(coordinates)[order]

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return the coordinate of each value; NaN if it is missing."""
        return np.interp(values, *self.encoding_table) + 0 * values

    def find_levels(self, values: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cuts, values, "right") + 0 * values

    # Decoding

    @cached_property
    def mean_table(self) -> np.ndarray:
        """Each level's expected value at each of `_TABLE_SLOPES`."""
        nodes = (np.arange(_NODE_COUNT) + 0.5) / _NODE_COUNT
        positions = np.arange(self.level_count)[:, None] + nodes
        weights = softmax(np.outer(nodes, _TABLE_SLOPES), axis=0)
        means = np.interp(positions, self.positions, self.values) @ weights
        if self.row_counts is None:
            return means
        # The tails hold much of a skewed column's mean. Each lies at a ramp's end.
        bounds, mixtures = np.array(self.level_bounds), self._mixtures
        end_densities = 1 / exprel([_TABLE_SLOPES, -_TABLE_SLOPES])
        tail_masses = mixtures.tail_masses * (bounds[1] > bounds[0])
        tail_masses = tail_masses[..., None] * end_densities[:, None]
        tail_means = bounds + [[-1], [1]] * mixtures.tail_distances
        shifts = (tail_masses * (tail_means[..., None] - means)).sum(axis=0)
        return means + shifts / (
            mixtures.inner_masses[:, None] + tail_masses.sum(axis=0)
        )

    def predict(
        self, means: np.ndarray, is_allowed: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the expected value, given that its level ``is_allowed`` in its row.

        A code with ramps needs a `RampDecoder` instead.
        """
        levels = self.training_means
        if is_allowed is None:
            values = levels[0] + np.einsum("ij,j", means, np.diff(levels))
            return values.clip(levels.min(), levels.max())
        masses = -np.diff(means, axis=1, prepend=1, append=0)
        # Row-major order makes each row's sum independent of the number of rows.
        masses = np.ascontiguousarray(is_allowed * masses.clip(MIN_LEVEL_MASS))
        masses /= masses.sum(axis=1, keepdims=True)
        masses *= levels
        lows, highs = self.level_bounds
        return masses.sum(axis=1).clip(
            np.where(is_allowed, lows, np.inf).min(axis=1),
            np.where(is_allowed, highs, -np.inf).max(axis=1),
        )

    def sample(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the value of each row of states, drawn at random within an atom."""
        starts, is_ramp = self.level_coordinates
        coordinates = states.sum(axis=1, dtype=float)
        levels = np.searchsorted(starts, coordinates + _POSITION_MARGIN, "right") - 1
        quantiles = np.where(
            is_ramp[levels], coordinates - starts[levels], rng.random(len(states))
        )
        positions = levels + quantiles.clip(_POSITION_MARGIN, 1 - _POSITION_MARGIN)
        return self.round_to_grid(np.interp(positions, self.positions, self.values))

    def list_unit_intervals(self) -> list[tuple[float, float]]:
        """Return the values over which each unit rises from 0 to 1."""
        (starts, _), (lows, highs) = self.level_coordinates, self.level_bounds
        levels = np.searchsorted(starts, np.arange(len(self.is_ramp)), "right") - 1
        return [
            (lows[level], highs[level])
            if is_ramp
            else (self.cuts[level], self.cuts[level])
            for level, is_ramp in zip(levels, self.is_ramp, strict=True)
        ]

    def round_to_grid(self, values: np.ndarray) -> np.ndarray:
        if self.grid is None:
            return values
        origin, step, decimals = self.grid
        return (origin + step * ((values - origin) / step).round()).round(decimals)

    # Scoring

    @property
    def _step(self) -> float:
        return self.grid[1] if self.grid else 0.0

    @cached_property
    def _mixtures(self) -> _LevelMixtures:
        assert self.row_counts is not None
        (lows, highs), step = self.level_bounds, self._step
        firsts = self.round_to_grid(self.cuts)
        firsts = firsts + step * (firsts < self.cuts)
        limits = np.array(
            [np.append(-np.inf, firsts), np.append(firsts - step, np.inf)]
        )
        limit_distances = np.array([lows - limits[0], limits[1] - highs])
        has_tail, spans = limit_distances > step / 4, highs - lows

        tail_counts = has_tail * np.where(
            spans > 0, _TAIL_ROW_COUNT, _POINT_TAIL_ROW_COUNT
        )
        background_counts = _BACKGROUND_ROW_COUNT * (spans > 0)
        totals = self.row_counts + background_counts + tail_counts.sum(axis=0)

        # The last bound keeps a tail's initial density, 2 * mass / scale, at most that
        # of the adjacent segment, so that scores do not rise on leaving the range.
        segments = self._level_indices - [[0], [1]]
        segment_counts = np.diff(self.positions)[segments] * self.row_counts
        min_scales = 2 * tail_counts * np.diff(self.values)[segments] / segment_counts
        point_scale = (highs[-1] - lows[0]) / 100 or 1.0
        scales = np.where(spans > 0, spans / 4, step or point_scale)
        scales = np.maximum(scales.clip(step), min_scales)

        # A tail is truncated at the next level.
        widths = np.where(has_tail, limit_distances + step / 2, np.inf) / scales
        coverages = -np.expm1(-2 * np.log1p(widths))
        return _LevelMixtures(
            self.row_counts / totals,
            background_counts / totals / np.where(spans > 0, spans, 1),
            tail_counts / totals,
            coverages,
            scales / (1 + 2 / widths),
            scales,
            limits,
        )

    def compute_log_jacobian(self, values: np.ndarray) -> np.ndarray:
        """Return log p(value) minus the log-density of its coordinate; zero if missing.

        p is a probability on a grid and at a frequent value, and otherwise a density.
        Each level mixes its quantile function with a uniform background and two tails,
        so every value has a finite score.
        """
        result, is_observed = np.zeros(len(values)), ~np.isnan(values)
        if self.row_counts is None:
            return result
        levels = np.searchsorted(self.cuts, values[is_observed], "right")
        values = values[is_observed].clip(*self._mixtures.limits[:, levels])
        measure = self._measure_cells if self.grid else self._measure_points
        with np.errstate(divide="ignore", over="ignore"):
            log_inner = np.log(measure(values, levels))
            log_tails = self._compute_log_tails(values, levels)
        result[is_observed] = np.logaddexp(log_inner, np.logaddexp(*log_tails))
        return result

    def _compute_log_tails(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the log-density, or the cell's log-mass, under the tail of each side.

        A tail is a Lomax distribution, with the survival function (1 + distance)**-2.
        """
        (lows, highs), step = self.level_bounds, self._step
        mixtures = self._mixtures
        scales = mixtures.tail_scales[:, levels]
        weights = (mixtures.tail_masses / mixtures.tail_coverages)[:, levels]
        distances = np.array([lows[levels] - values, values - highs[levels]])
        widths = (distances + step / 2).clip(0, step) if step else distances > 0
        near, far = (
            1 + ((distances + shift) / scales).clip(0, _MAX_TAIL_DISTANCE)
            for shift in (-step / 2, step / 2)
        )
        # This is near**-2 - far**-2, factored to avoid cancellation and underflow.
        factors = weights * widths / scales
        return np.log(factors) + np.log(near + far) - 2 * (np.log(near) + np.log(far))

    def _measure_cells(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the mass of each value's grid cell within its level's bounds."""
        (lows, highs), mixtures = self.level_bounds, self._mixtures
        ends = values + np.array([[-0.5], [0.5]]) * self._step
        start, stop = np.interp(ends, self.values, self.positions).clip(
            levels, levels + 1
        )
        low, high = ends.clip(lows[levels], highs[levels])
        background = mixtures.background_densities[levels] * (high - low)
        return mixtures.inner_masses[levels] * (stop - start) + background

    def _measure_points(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return a frequent value's mass, or else the density within the bounds."""
        (lows, highs), mixtures = self.level_bounds, self._mixtures
        min_indices, max_indices = self._level_indices[:, levels]
        first = np.searchsorted(self.values, values).clip(min_indices, max_indices)
        last = np.searchsorted(self.values, values, "right") - 1
        last = last.clip(min_indices, max_indices)
        is_inside = (values >= lows[levels]) & (values <= highs[levels])
        jumps = self.positions[last] - self.positions[first]
        segments = np.minimum(last, max_indices - 1)
        widths = np.diff(self.values)[segments]
        slopes = np.diff(self.positions)[segments] / np.where(
            widths > 0, widths, np.inf
        )
        masses = mixtures.inner_masses[levels]
        densities = masses * slopes + mixtures.background_densities[levels]
        return np.where(is_inside, np.where(jumps > 0, masses * jumps, densities), 0)


type ColumnCode = CategoricalCode | OrderedCode
