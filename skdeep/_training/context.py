"""The data and stages of one call of `fit`."""

from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skdeep._backends import Array, Backend
from skdeep._model.imputation import impute_by_mean_field
from skdeep._model.mean_field import propagate_up
from skdeep._preprocessing.arrays import has_missing_values, to_dense
from skdeep._preprocessing.dataset import Dataset
from skdeep._preprocessing.duplicates import find_distinct_rows
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.validation_split import select_validation_rows
from skdeep._training.stages import get_inverse_noise_scale
from skdeep._training.state import Stage
from skdeep._training.statistics import (
    compute_smoothed_mean,
    estimate_binarization_variance,
)
from skdeep._typing import Matrix

_LABELED_PER_UNLABELED = 1 / 3
_MEAN_ROW_COUNT = 2000
# Labels suffice for model selection if there are this many, or on half of the rows.
_SUFFICIENT_LABEL_COUNT = 1000
_MIN_SPLIT_LABEL_COUNT = 100


@dataclass
class FitContext:
    """Provides each stage with its training and validation rows."""

    backend: Backend
    X: Matrix
    targets: (
        Matrix | None
    )  # sparse one-hot rows for classes; NaN if a number is missing
    base_encoder: TableEncoder  # without the learned noise scale
    stages: list[Stage]
    is_incremental: bool  # whether the call is `partial_fit`
    weights: np.ndarray | None = None  # of the rows, with a mean of one
    order: np.ndarray | None = None  # the rows in use; None for all, in their own order
    groups: np.ndarray | None = None  # for each row; equal for duplicates of an input
    validation_indices: np.ndarray | None = None

    @cached_property
    def has_missing_values(self) -> bool:
        """Whether the encoded rows contain NaN."""
        return self.base_encoder.fill_values is None and has_missing_values(self.X)

    @cached_property
    def is_fractional(self) -> bool:
        """Whether training samples bits from values between 0 and 1."""
        units = self.base_encoder.units
        return estimate_binarization_variance(self.get_distinct_rows(), units) > 0

    @property
    def epoch_count(self) -> int:
        return sum(stage.epoch_count for stage in self.stages)

    @property
    def encoder(self) -> TableEncoder:
        scale = self.base_encoder.scale / get_inverse_noise_scale(self.stages)
        return replace(self.base_encoder, scale=scale)

    @property
    def is_labeled(self) -> np.ndarray:
        if self.targets is None:
            return np.ones(self.X.shape[0], bool)
        if isinstance(self.targets, np.ndarray):
            return np.isfinite(self.targets).sum(axis=1) > 0
        return np.diff(self.targets.indptr) > 0

    @property
    def has_sufficient_labels(self) -> bool:
        return self.is_labeled.sum() >= min(
            self.X.shape[0] / 2, _SUFFICIENT_LABEL_COUNT
        )

    @property
    def can_split_labels(self) -> bool:
        return self.is_labeled.sum() >= _MIN_SPLIT_LABEL_COUNT

    def _get_indices(self, mask: np.ndarray) -> np.ndarray:
        """Return the rows in use at which ``mask`` is true."""
        return (
            np.flatnonzero(mask) if self.order is None else self.order[mask[self.order]]
        )

    def get_all_rows(self) -> Dataset:
        return Dataset(self.backend, self.X, self.encoder, self.targets, self.weights)

    def get_distinct_rows(self) -> Dataset:
        return replace(self.get_all_rows(), indices=self.order)

    def set_weights(self, *factors: np.ndarray | None) -> None:
        """Give each row the product of the factors that are not None."""
        if arrays := [factor for factor in factors if factor is not None]:
            product = np.prod(arrays, axis=0)
            self.weights = product / product.mean()

    def enable_mean_imputation(self) -> None:
        """Make the encoder replace each missing value by its unit's mean."""
        state = self.stages[0].likelihood
        if self.is_incremental and state:  # a chunk may be one row or one class
            means = state.means[0]
        else:
            sample = replace(self.get_distinct_rows(), weights=None)
            sample = sample.subsample(_MEAN_ROW_COUNT)
            means = self.backend.to_numpy(compute_smoothed_mean(sample))
        # Rounding removes the dependence on the order of summation.
        self.base_encoder = replace(self.base_encoder, fill_values=means.round(3))

    def group_duplicates(self, merge: bool) -> None:
        """Find duplicate rows, so that a validation split keeps them together.

        With ``merge``, they become one row that has the sum of their weights, and the
        original order of the rows no longer matters.
        """
        # Encoding would make ratings dense. Without it, a zero is like a missing value.
        encoder = None if self.base_encoder.rating_range else self.base_encoder
        distinct = find_distinct_rows(self.X, self.targets, encoder)
        self.groups = distinct.groups
        if merge and encoder:
            self.order, row_count = distinct.indices, self.X.shape[0]
            totals = np.bincount(distinct.representatives, self.weights, row_count)
            used = totals[self.order]
            self.weights = totals / used.mean() if np.ptp(used) else None

    def select_validation(self, fraction: float, is_required: bool) -> None:
        """Set `validation_indices` to about ``fraction`` of the labeled rows."""
        candidates = self._get_indices(self.is_labeled)
        if len(candidates) < 2:
            if is_required:
                raise ValueError(
                    "early_stopping=True needs 2 distinct labeled rows, got 1 sample."
                )
            return
        classes = None
        if self.targets is not None and not isinstance(self.targets, np.ndarray):
            classes = np.zeros(self.X.shape[0], int)
            classes[self.is_labeled] = self.targets.indices
        self.validation_indices = select_validation_rows(
            candidates, fraction, self.stages[0].seed, classes, self.groups
        )

    def split_rows(
        self,
        has_validation: bool,
        depth: int = 0,
        *,
        with_targets: bool = False,
        with_unlabeled: bool = False,
    ) -> tuple[Dataset, Dataset | None]:
        """Return training and validation rows, after the first ``depth`` stages.

        Among unlabeled rows, labeled ones are repeated so that each batch has some.
        """
        dataset = self._transform_rows(depth)
        dataset.targets = self.targets if with_targets else None
        validation = self.validation_indices if has_validation else None
        if validation is None and self.order is None and not with_targets:
            return dataset, None
        is_training = self.is_labeled if with_targets else np.ones(len(dataset), bool)
        unlabeled = self._get_indices(~is_training)
        if validation is not None:
            is_training[validation] = False
        indices = self._get_indices(is_training)
        if with_unlabeled:
            repeats = round(
                _LABELED_PER_UNLABELED * len(unlabeled) / max(len(indices), 1)
            )
            indices = np.concatenate([*[indices] * max(repeats, 1), unlabeled])
        training = dataset.select(indices)
        return training, None if validation is None else dataset.select(validation)

    def _transform_rows(self, depth: int) -> Dataset:
        backend, stages = self.backend, self.stages[:depth]
        if not stages:
            return self.get_all_rows()
        lower = [stage.parameters.to_machine(backend, copy=True) for stage in stages]
        if state := stages[0].likelihood:
            lower[0].visible_means = backend.copy_to_device(state.means[0])

        def transform(visible: Matrix) -> Array:
            if self.has_missing_values:
                visible = impute_by_mean_field(
                    lower[0], backend.asarray(to_dense(visible))
                )
                return propagate_up(lower, visible)[-1]
            return propagate_up(lower, backend.as_operand(visible))[-1]

        sizes = [machine.sizes[-1] for machine in lower]
        return replace(self.get_all_rows(), transform=transform, layer_sizes=sizes)
