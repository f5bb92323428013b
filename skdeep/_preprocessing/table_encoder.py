"""The fitted map between the user's table and the visible units."""

from dataclasses import dataclass, field
from functools import cached_property
from math import log
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from skdeep._backends import make_backend
from skdeep._preprocessing.arrays import (
    has_missing_values,
    is_in_unit_interval,
    to_dense,
)
from skdeep._preprocessing.cells import Cells, as_cells, get_library, list_columns
from skdeep._preprocessing.column_codes import CategoricalCode, ColumnCode, OrderedCode
from skdeep._preprocessing.describing import describe_columns
from skdeep._preprocessing.expansion import Expansion
from skdeep._preprocessing.marginals import (
    Marginals,
    compute_tail_factors,
    sample_values,
)
from skdeep._preprocessing.missingness import MissingnessFactor
from skdeep._preprocessing.rules import (
    OneHotRule,
    OrderRule,
    Rows,
    Rule,
    find_allowed_levels,
)
from skdeep._preprocessing.schema import MAX_CATEGORY_COUNT, UNKNOWN_CATEGORY, Column
from skdeep._preprocessing.statistics import ColumnStatistics
from skdeep._preprocessing.type_inference import UnitSpec, resolve_unit_spec
from skdeep._preprocessing.writing import (
    UserTable,
    make_valid,
    merge_table,
    write_table,
)
from skdeep._typing import Matrix
from skdeep.units._registry import BERNOULLI, Units

MAX_UNIT_MAGNITUDE = 1e4  # every hidden unit saturates long before
_ALL_ROWS = slice(None)


@dataclass
class TableEncoder:
    """Converts in two steps: cells to a matrix of numbers, and columns to units.

    A column has either one unit, with x = offset + scale * unit, or a group of units
    that its code defines. `fitting` creates and updates an encoder.
    """

    # The table's container and columns; None for a numeric array.
    library: str | None = None
    columns: list[Column] | None = None
    types: list[str] | None = None  # each column's unit type
    expansion: Expansion | None = None
    row_count: int = 0
    outlier_bounds: np.ndarray | None = None  # see `Scaling`; a column for each unit
    has_clipped_tails: bool = False
    fill_values: np.ndarray | None = None  # if set, the units that replace NaN
    marginals: Marginals | None = None  # if all columns are read as probabilities
    rules: list[Rule] = field(default_factory=list)
    missingness: list[MissingnessFactor] = field(default_factory=list)
    statistics: ColumnStatistics | None = None  # of all chunks of `partial_fit`
    rating_range: tuple[float, float] | None = None  # set for a matrix of ratings
    # The last three are not saved here: the model's public attributes determine them.
    units: Units = BERNOULLI
    offset: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scale: np.ndarray = field(default_factory=lambda: np.ones(0))

    @classmethod
    def from_table(
        cls, X: object, spec: UnitSpec = "auto", is_incremental: bool = False
    ) -> Self:
        """Return an encoder that can only read tables like ``X`` as numbers."""
        cells = as_cells(X)
        if cells is None and spec != "auto" and _has_large_integers(X):
            cells = np.asarray(X)
        if cells is None or 0 in cells.shape:
            return cls()
        requested = resolve_unit_spec(spec, [name for name, _ in list_columns(cells)])
        columns = describe_columns(cells, requested, is_incremental)
        library = get_library(cells)
        if library == "numpy" and all(column.is_number for column in columns):
            return cls()
        return cls(library, columns)

    @classmethod
    def create_identity(cls, units: Units, width: int) -> Self:
        return cls(units=units, offset=np.zeros(width), scale=np.ones(width))

    @cached_property
    def has_offset(self) -> bool:
        return bool(np.count_nonzero(self.offset))

    @cached_property
    def is_identity(self) -> bool:
        return not (self.has_offset or np.count_nonzero(self.scale != 1))

    @property
    def column_count(self) -> int:
        return len(self.expansion.codes if self.expansion else self.scale)

    @property
    def column_names(self) -> list:
        if self.columns:
            return [column.name for column in self.columns]
        return list(range(self.column_count))

    @property
    def codes(self) -> list[ColumnCode | None]:
        return self.expansion.codes if self.expansion else [None] * self.column_count

    @property
    def first_units(self) -> np.ndarray:
        """The index of each column's first unit."""
        return self.expansion.starts if self.expansion else np.arange(self.column_count)

    @cached_property
    def category_indices(self) -> list[int]:
        """The columns whose cells are read as indices of categories."""
        return [
            i
            for i, column in enumerate(self.columns or [])
            if column.categories is not None
        ]

    @property
    def log_scales(self) -> np.ndarray:
        """The log-Jacobian of each unbounded unit's affine map."""
        return np.log(np.where(np.isinf(self.units.low), self.scale, 1.0))

    # From numbers to units

    def encode(
        self, X: Matrix, dtype: DTypeLike, rows: np.ndarray | slice = _ALL_ROWS
    ) -> Matrix:
        """Return ``X[rows]`` as units on the host: sparse, or a view, if possible."""
        if self.expansion or self.category_indices or self.outlier_bounds is not None:
            X, rows = to_dense(X[rows]), _ALL_ROWS
            if indices := self.category_indices:
                X = X.astype(float)
                X[:, indices] = np.where(
                    X[:, indices] == UNKNOWN_CATEGORY, np.nan, X[:, indices]
                )
            if self.expansion:
                X = self.expansion.expand_rows(X, dtype if self.is_identity else float)
            if (bounds := self.outlier_bounds) is not None:
                X = np.where((bounds[0] > X) | (bounds[1] < X), X.clip(*bounds[2:]), X)
        units = self._apply_affine_map(X, dtype, rows)
        if self.fill_values is None or not has_missing_values(units):
            return units
        if isinstance(units, np.ndarray):
            return np.where(np.isnan(units), self.fill_values.astype(dtype), units)
        is_missing = np.isnan(units.data)
        units.data[is_missing] = self.fill_values[units.indices[is_missing]]
        return units

    def _apply_affine_map(
        self, X: Matrix, dtype: DTypeLike, rows: np.ndarray | slice
    ) -> Matrix:
        low, high = self.units.low, self.units.high
        if isinstance(low, np.ndarray) or isinstance(high, np.ndarray):
            units = self._rescale(
                X, dtype, rows, -MAX_UNIT_MAGNITUDE, MAX_UNIT_MAGNITUDE
            )
            return to_dense(units).clip(low, high, dtype=dtype)
        bounds = max(low, -MAX_UNIT_MAGNITUDE), min(high, MAX_UNIT_MAGNITUDE)
        return self._rescale(X, dtype, rows, *map(float, bounds))

    def _rescale(
        self,
        X: Matrix,
        dtype: DTypeLike,
        rows: np.ndarray | slice,
        low: float,
        high: float,
    ) -> Matrix:
        keeps_unit_interval = self.is_identity and low <= 0 and high >= 1
        if not isinstance(X, np.ndarray):
            block = X[rows]
            if (
                keeps_unit_interval
                and block.format == "csr"
                and block.has_canonical_format
            ):
                units = block.astype(dtype, copy=False)
                if is_in_unit_interval(units.data):
                    return units
            if not self.has_offset:
                units = sparse.csr_array(block, dtype=np.float64, copy=True)
                units.sum_duplicates()
                units.data = (units.data / self.scale[units.indices]).clip(low, high)
                return units.astype(dtype)
            X, rows = block.toarray(), _ALL_ROWS
        is_view = isinstance(rows, slice) and X.flags.c_contiguous
        if keeps_unit_interval and is_view and X.dtype == dtype:
            view = np.asarray(X[rows])
            if is_in_unit_interval(view):
                return view
        return make_backend("cpu", dtype).rescale(
            X, rows, self.offset, self.scale, (low, high)
        )

    def find_unknown(self, rows: np.ndarray) -> np.ndarray:
        """Return the mask of the categories that training did not see."""
        mask = np.zeros(rows.shape, bool)
        mask[:, self.category_indices] = (
            rows[:, self.category_indices] == UNKNOWN_CATEGORY
        )
        for index, code in enumerate(self.expansion.codes if self.expansion else []):
            if isinstance(code, CategoricalCode):
                mask[:, index] = np.isnan(code.encode(rows[:, index])) & ~np.isnan(
                    rows[:, index]
                )
        return mask

    def check_known(self, rows: np.ndarray) -> None:
        """Raise a ValueError if any entry is a category that training did not see."""
        if len(indices := np.flatnonzero(self.find_unknown(rows).any(axis=0))):
            raise ValueError(
                f"Column {self.column_names[indices[0]]!r} has a new category, "
                "for which the model has no unit. Refit it; for partial_fit, "
                "give the first chunk a "
                "categorical dtype that lists all the categories."
            )

    def compute_cell_log_corrections(self, rows: np.ndarray) -> np.ndarray:
        """Return each entry's log-probability minus that of its units.

        The units of an unknown category are missing. Its probability is that of any new
        category (Good 1953), divided among as many as a column may have.
        """
        log_unknown = -log((self.row_count + 2) * MAX_CATEGORY_COUNT)
        result = log_unknown * self.find_unknown(rows)
        for index, code in enumerate(self.codes):
            if isinstance(code, OrderedCode):
                values = rows[:, index].astype(float)
                result[:, index] += code.compute_log_jacobian(values)
        return result

    def compute_log_corrections(self, X: Matrix) -> np.ndarray | float:
        """Return each row's sum of `compute_cell_log_corrections`."""
        if not (self.expansion or self.category_indices):
            return 0.0
        return self.compute_cell_log_corrections(to_dense(X)).sum(axis=1)

    def locate_levels(self, values: np.ndarray) -> Rows:
        """Return rows with each entry's level. A single unit has the levels 0 and 1."""
        values = np.asfortranarray(values, float)
        levels = np.empty(values.shape, np.int16, order="F")
        for index, (start, code) in enumerate(
            zip(self.first_units, self.codes, strict=True)
        ):
            column = values[:, index]
            if code:
                found = code.find_levels(column)
            else:
                found = (
                    ((column - self.offset[start]) / self.scale[start])
                    .clip(0, 1)
                    .round()
                )
                found *= self.types is not None and self.types[index] == "bernoulli"
            levels[:, index] = np.where(found == found, found, -1)
        is_unknown = values[:, self.category_indices] == UNKNOWN_CATEGORY
        levels[:, self.category_indices] = np.where(
            is_unknown, -1, levels[:, self.category_indices]
        )
        return Rows(values, levels)

    # From units to numbers

    def decode_means(self, means: np.ndarray) -> np.ndarray:
        """Return the expected columns. ``means`` may be overwritten."""
        return self._decode(means, None, {})

    def decode_states(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return sampled columns. ``states`` may be overwritten."""
        if not self.marginals:
            return self._decode(states, rng, {})
        units, unclipped = self.encode_marginals(self.marginals)
        sampled = sample_values(
            self.marginals, unclipped, states[:, units], self.units.trial_count, rng
        )
        values = self._decode(states, rng, {})
        values[:, self.marginals.columns] = sampled
        return values

    def encode_marginals(self, marginals: Marginals) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of their units, and their values in those, unclipped."""
        units = self.first_units[marginals.columns]
        return units, (marginals.values - self.offset[units]) / self.scale[units]

    def decode_imputed(
        self, means: np.ndarray, observed: np.ndarray, field: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the expected columns, among the levels that the rules allow.

        ``field`` is the units' field, if it is known, and otherwise is estimated.
        """
        if self.marginals and self.has_clipped_tails:
            units, unclipped = self.encode_marginals(self.marginals)
            means[:, units] *= compute_tail_factors(
                self.marginals, unclipped.clip(0, 1), unclipped
            )
        if not self.rules:
            return self._decode(means, None, {}, field)
        allowed = find_allowed_levels(self.rules, self.locate_levels(observed))
        for index, is_allowed in allowed.items():
            if self.codes[index] is None:  # a bit, which may be forced to 0 or to 1
                unit = means[:, self.first_units[index]]
                unit[:] = np.where(is_allowed.all(axis=1), unit, is_allowed[:, 1])
        values = self._decode(means, None, allowed, field)
        for rule in self.rules:
            if isinstance(rule, OneHotRule):
                rule.select_most_probable(values, observed)
        return values

    def enforce_order(self, values: np.ndarray, observed: np.ndarray) -> None:
        """Move generated values, in place, to the valid side of any observed bound."""
        for rule in self.rules:
            if not isinstance(rule, OrderRule):
                continue
            for (column, bound), sign in ((rule.columns, -1), (rule.columns[::-1], 1)):
                code, bounds = self.codes[column], observed[:, bound]
                excess = sign * (bounds - values[:, column])
                is_invalid = (excess >= 0 if rule.is_strict else excess > 0) & np.isnan(
                    observed[:, column]
                )
                step = (
                    code.grid[1] if isinstance(code, OrderedCode) and code.grid else 0
                )
                margins = (step or 1e-6 * np.abs(bounds) + 1e-30) * rule.is_strict
                values[is_invalid, column] = (bounds + sign * margins)[is_invalid]

    def _decode(
        self,
        units: np.ndarray,
        rng: np.random.Generator | None,
        allowed_levels: dict[int, np.ndarray],
        field: np.ndarray | None = None,
    ) -> np.ndarray:
        expansion = self.expansion
        if expansion and expansion.ramp_decoder and rng is None and field is None:
            backend = make_backend("cpu", np.float32)
            field = self.units.field(backend, backend.asarray(units))
        if not self.is_identity:
            units *= self.scale
            units += self.offset
        if self.rating_range:
            return units.clip(*self.rating_range, out=units)
        if not expansion:
            return units
        if rng is None:
            columns = expansion.predict_columns(units, field, allowed_levels)
        else:
            columns = expansion.sample_columns(units, rng)
        return columns.astype(units.dtype, copy=False)

    # From numbers to cells

    def write_rows(self, values: np.ndarray, like: object = None) -> UserTable:
        """Return generated rows as a valid table, with any index of ``like``."""
        if not (self.library and self.columns):
            return values
        return write_table(
            make_valid(values, self.columns), self.library, self.columns, like
        )

    def merge_rows(
        self,
        values: np.ndarray,
        is_generated: np.ndarray,
        source: Cells | None,
        keeps_index: bool = True,
    ) -> UserTable:
        """Return valid ``values`` where ``is_generated``, and elsewhere ``source``."""
        if not (self.library and self.columns):
            return values
        if source is None:
            return write_table(values, self.library, self.columns)
        like = (
            source.to_native()
            if keeps_index and not isinstance(source, np.ndarray)
            else None
        )
        if len(source) != len(values):  # one row applies to all
            source = source[np.zeros(len(values), int)]
        return merge_table(
            values, is_generated, source, self.library, self.columns, like
        )

    def list_unit_names(self, names: list[str]) -> list[str]:
        """Return a name for each unit, from a name for each column."""
        result = []
        for index, (name, code) in enumerate(zip(names, self.codes, strict=True)):
            categories = self.columns[index].categories if self.columns else None
            if isinstance(code, CategoricalCode):
                result += [
                    f"{name}={label}"
                    for label in categories or map(_format, code.values)
                ]
            elif code and categories:
                result += [
                    f"{name}>={label}"
                    for label in (categories * 2)[1 : len(code.is_ramp) + 1]
                ]
            elif code:
                result += [
                    f"{name} in [{_format(low)}, {_format(high)}]"
                    if low < high
                    else f"{name}>={_format(low)}"
                    for low, high in code.list_unit_intervals()
                ]
            else:
                result.append(f"{name}={categories[-1]}" if categories else name)
        return result


def _has_large_integers(X: object) -> bool:
    """Whether X is a matrix of integers that floats cannot distinguish."""
    array = np.asarray(X) if isinstance(X, list | tuple | np.ndarray) else np.zeros(0)
    is_integer = array.ndim == 2 and array.dtype in (np.int64, np.uint64)
    return (
        is_integer
        and max(int(array.max(initial=0)), -int(array.min(initial=0))) > 2**53
    )


def _format(value: float) -> str:
    return f"{value:.12g}"
