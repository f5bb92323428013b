"""Fit a `TableEncoder` to training rows, and update it for further rows."""

from collections.abc import Sequence
from copy import replace
from typing import NamedTuple

import numpy as np

from skdeep._preprocessing.arrays import to_dense
from skdeep._preprocessing.binning import (
    count_levels,
    create_rank_code,
    fit_ordered_code,
)
from skdeep._preprocessing.column_codes import CategoricalCode, ColumnCode, OrderedCode
from skdeep._preprocessing.expansion import Expansion
from skdeep._preprocessing.generation import (
    fit_rules,
    is_table_like,
    set_marginals,
    set_missingness,
)
from skdeep._preprocessing.outliers import take_sample
from skdeep._preprocessing.scaling import fit_scaling, map_range
from skdeep._preprocessing.schema import MAX_CATEGORY_COUNT
from skdeep._preprocessing.statistics import ColumnStatistics, summarize_columns
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.type_inference import (
    Purpose,
    UnitSpec,
    infer_types,
    is_grouped,
    resolve_unit_spec,
)
from skdeep._typing import Auto, Matrix
from skdeep.units._registry import UNITS, build_layer

# The categorical columns and the rows that inform the cuts of numeric columns.
_MAX_COVARIATE_COUNT, _MAX_COVARIATE_ROW_COUNT, _MAX_COVARIATE_LEVEL = 16, 50_000, 64
_MIN_OUTSIDE_COUNT = 10
_MIN_MARGINAL_ROW_COUNT = 50  # of a chunk that describes the columns' distributions


class EncoderParams(NamedTuple):
    """The estimator's parameters that determine its encoder."""

    visible_units: UnitSpec
    input_range: Sequence[float] | Auto
    purpose: Purpose
    is_incremental: bool
    allows_ratings: bool = False  # whether the model can omit missing entries


def fit_encoder(reader: TableEncoder, X: Matrix, params: EncoderParams) -> TableEncoder:
    """Complete the encoder of `TableEncoder.from_table`, which has read ``X``."""
    ranges = summarize_columns(X)
    names = reader.column_names or list(range(X.shape[1]))
    if len(empty := np.flatnonzero(np.isnan(ranges.low))):
        listed = [names[index] for index in empty[:20]]
        raise ValueError(f"The columns {listed} hold only NaN: drop them first.")
    requested = resolve_unit_spec(params.visible_units, names)
    if not isinstance(params.input_range, str):
        numeric = set(range(X.shape[1])) - set(reader.category_indices)
        requested = dict.fromkeys(numeric, "bernoulli") | requested
    columns = reader.columns or []
    types = infer_types(
        X, ranges, columns, requested, params.purpose, params.is_incremental
    )
    encoder = replace(reader, types=types, row_count=X.shape[0])
    _extend_bounds(encoder, ranges)
    if any(map(is_grouped, set(types))):
        encoder.expansion = Expansion(_fit_codes(encoder, X, names))
        for index, code in enumerate(encoder.expansion.codes):
            if code and types[index] == "numeric" and index not in requested:
                types[index] = "numeric" if code.is_ramp.any() else "ordinal"
    encoder = _fit_affine_maps(_with_units(encoder), X, ranges, params)
    if params.purpose is not Purpose.PREDICTION:
        if not params.is_incremental or X.shape[0] >= _MIN_MARGINAL_ROW_COUNT:
            set_marginals(encoder, X, ranges.high, requested)
        is_table = is_table_like(encoder, X, params.purpose is Purpose.TABLE)
        set_missingness(encoder, X, is_table)
        # A model with one requested type for all columns samples its own distribution.
        if is_table and (not requested or not isinstance(params.visible_units, str)):
            encoder.rules = fit_rules(encoder, X)
    return encoder


def update_encoder(
    encoder: TableEncoder, X: Matrix, params: EncoderParams
) -> TableEncoder:
    """Return the encoder with its ranges and rules updated for further rows."""
    encoder = replace(encoder)
    is_growing = params.is_incremental and encoder.statistics is not None
    if params.is_incremental:
        encoder.row_count += X.shape[0]
    if encoder.rules:
        rows = encoder.locate_levels(to_dense(X))
        encoder.rules = [
            rule for rule in encoder.rules if not rule.find_violations(rows).any()
        ]
    rescales = is_growing or not isinstance(params.input_range, str)
    if encoder.expansion:
        _check_within_codes(encoder, take_sample(X))
    if not (encoder.columns or encoder.marginals or rescales):
        return encoder
    ranges = summarize_columns(X)
    _extend_bounds(encoder, ranges)
    if marginals := encoder.marginals:  # a column may have been zero so far
        maxima = np.fmax(marginals.values[-1], ranges.high[marginals.columns])
        encoder.marginals = marginals._replace(
            values=np.vstack([marginals.values[:-1], maxima])
        )
    if not rescales:
        return encoder
    if is_growing and params.visible_units == params.input_range == "auto":
        encoder = _revise_bit_types(encoder, X, ranges, params)
    return _fit_affine_maps(encoder, X, ranges, params)


def _check_within_codes(encoder: TableEncoder, rows: np.ndarray) -> None:
    """Raise a ValueError if most of a column is outside its code, which is fixed."""
    for name, code, values in zip(
        encoder.column_names, encoder.codes, rows.T, strict=True
    ):
        if isinstance(code, OrderedCode) and code.row_counts is not None:
            low, high = code.values[[0, -1]]
            count = np.sum(np.abs(values - (low + high) / 2) > 0.6 * (high - low))
            if count >= _MIN_OUTSIDE_COUNT and 2 * count > np.sum(values == values):
                raise ValueError(
                    f"Cannot resume training: most of column {name!r} is outside the "
                    f"range of its units, {low:g} to {high:g}. Refit the estimator, or "
                    "request 'gaussian' units for it."
                )


def _revise_bit_types(
    encoder: TableEncoder, X: Matrix, ranges: ColumnStatistics, params: EncoderParams
) -> TableEncoder:
    """Make a column Gaussian if only the early chunks made it look like a bit."""
    earlier, types = encoder.statistics, np.array(encoder.types, object)
    assert earlier is not None
    is_revisable = types == "bernoulli"
    is_revisable[encoder.category_indices] = False
    were_bits = np.isin(earlier.low, (0, 1)) & np.isin(earlier.high, (0, 1))
    if not (is_revisable.any() and were_bits[is_revisable].all()) or encoder.marginals:
        return encoder  # any binary units are known to read an image
    rows = take_sample(X)[:, is_revisable]
    if (
        not ((rows != 0) & (rows != 1) & (rows == rows)).any()
        or np.isnan(ranges.low).any()
    ):
        return encoder
    inferred = infer_types(X, ranges, encoder.columns or [], {}, params.purpose, True)
    if not (is_changed := is_revisable & (np.array(inferred) == "gaussian")).any():
        return encoder
    types[is_changed] = "gaussian"
    encoder.rules = [
        rule for rule in encoder.rules if not is_changed[rule.columns].any()
    ]
    # The moments of the earlier chunks were not recorded.
    return _with_units(replace(encoder, types=types.tolist(), statistics=None))


def _extend_bounds(encoder: TableEncoder, ranges: ColumnStatistics) -> None:
    if encoder.columns:
        columns = []
        for column, *extremes in zip(
            encoder.columns, ranges.low, ranges.high, strict=True
        ):
            ends = (
                [0, len(column.categories) - 1]
                if column.categories
                else [*column.bounds, *extremes]
            )
            columns.append(
                column._replace(bounds=(float(np.nanmin(ends)), float(np.nanmax(ends))))
            )
        encoder.columns = columns


def _with_units(encoder: TableEncoder) -> TableEncoder:
    types, expansion = encoder.types or [], encoder.expansion
    if not expansion and len(set(types)) == 1:
        return replace(encoder, units=UNITS[types[0]])
    ramps = expansion.ramps if expansion else [[False]] * len(types)
    return replace(encoder, units=build_layer([*zip(types, ramps, strict=True)]))


def _fit_codes(
    encoder: TableEncoder, X: Matrix, names: list
) -> list[ColumnCode | None]:
    types = encoder.types or []
    by_column = X if isinstance(X, np.ndarray) else X.tocsc()

    def read_column(index: int) -> np.ndarray:
        return to_dense(by_column[:, index : index + 1]).ravel().astype(float)

    step = -(-X.shape[0] // _MAX_COVARIATE_ROW_COUNT)
    covariate_columns: list[np.ndarray] = []
    for index, unit_type in enumerate(types):
        is_covariate = (
            unit_type in ("bernoulli", "categorical")
            or index in encoder.category_indices
        )
        if is_covariate and len(covariate_columns) < _MAX_COVARIATE_COUNT:
            _, levels, counts = np.unique(
                read_column(index)[::step], return_inverse=True, return_counts=True
            )
            # The rarest categories share one level, which bounds the cost.
            covariate_columns.append(
                np.argsort(np.argsort(-counts, kind="stable")).clip(
                    max=_MAX_COVARIATE_LEVEL
                )[levels]
            )
    covariates = (
        np.array(covariate_columns, int)
        .reshape(len(covariate_columns), -(-X.shape[0] // step))
        .T
    )

    codes: list[ColumnCode | None] = []
    ordered_count = types.count("ordinal") + types.count("numeric")
    for index, unit_type in enumerate(types):
        categories = encoder.columns[index].categories if encoder.columns else None
        if not is_grouped(unit_type):
            codes.append(None)
        elif categories:  # the first chunk of `partial_fit` may lack some
            indices = np.arange(len(categories), dtype=float)
            codes.append(
                CategoricalCode(indices)
                if unit_type == "categorical"
                else create_rank_code(len(indices))
            )
        elif unit_type == "categorical":
            codes.append(_fit_categorical_code(read_column(index), names[index]))
        else:
            column = read_column(index)
            level_count = count_levels(np.sum(column == column), ordered_count)
            if unit_type == "ordinal":  # steps need more levels than ramps do
                level_count = round(1.5 * level_count)
            codes.append(
                fit_ordered_code(
                    column, covariates, step, level_count, unit_type == "numeric"
                )
            )
    return codes


def _fit_categorical_code(column: np.ndarray, name: object) -> CategoricalCode:
    values = np.unique(column[column == column])
    if len(values) > MAX_CATEGORY_COUNT:
        raise ValueError(
            f"Column {name!r} has {len(values):,} different values, above the limit of "
            f"{MAX_CATEGORY_COUNT} categories. Make it ordinal, or drop it."
        )
    return CategoricalCode(values)


def _fit_affine_maps(
    encoder: TableEncoder, X: Matrix, ranges: ColumnStatistics, params: EncoderParams
) -> TableEncoder:
    units, expansion, earlier = encoder.units, encoder.expansion, encoder.statistics
    width = len(expansion.sources) if expansion else X.shape[1]
    bounds = np.array(
        [np.broadcast_to(bound, width) for bound in (units.low, units.high)], float
    )
    if not isinstance(params.input_range, str):
        if expansion or not units.is_bounded:
            raise ValueError(
                f"input_range={params.input_range!r} is for binary visible units. "
                f"{units.name} units learn each column's scale: leave it at 'auto'."
            )
        low, high = (np.full(width, float(end)) for end in params.input_range)
        offset, scale = map_range(low, high, bounds)
        return replace(encoder, offset=offset, scale=scale, statistics=None)
    scaling = fit_scaling(
        X, ranges, bounds[:, expansion.starts] if expansion else bounds, earlier
    )
    offset, scale, outlier_bounds = (
        scaling.offset,
        scaling.scale,
        scaling.outlier_bounds,
    )
    if expansion:
        offset = np.where(expansion.is_single, offset[expansion.sources], 0.0)
        scale = np.where(expansion.is_single, scale[expansion.sources], 1.0)
        outlier_bounds = (
            None if outlier_bounds is None else outlier_bounds[:, expansion.sources]
        )
    statistics = scaling.statistics if params.is_incremental else None
    encoder = replace(encoder, offset=offset, scale=scale, statistics=statistics)
    if not earlier:
        encoder.outlier_bounds, encoder.has_clipped_tails = (
            outlier_bounds,
            scaling.has_clipped_tails,
        )
    return encoder
