"""Outlier scores of rows and cells, from the log-probabilities of fitted models."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple, Self

import numpy as np

from skdeep._base.conditionals import compute_cell_log_likelihoods
from skdeep._base.fitted_model import FittedModel
from skdeep._base.scoring import compute_unnormalized_scores
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep.outliers._training_rows import TrainingRows

# A number is scored by the mass of an interval of this many standard deviations. A
# density depends on the column's units, so it is not comparable with a point mass.
_RESOLUTION = 0.1


def _penalize_clipped_cells(encoder: TableEncoder, rows: np.ndarray) -> np.ndarray:
    """Score a value far outside the range of a binary unit as an unknown category."""
    starts = encoder.first_units
    states = (rows - encoder.offset[starts]) / encoder.scale[starts]
    is_binary = np.array(encoder.types) == "bernoulli"
    is_binary &= not encoder.has_clipped_tails  # which expect values beyond the range
    is_binary[encoder.category_indices] = False
    is_clipped = is_binary & ((states <= -1) | (states >= 2))
    return encoder.unknown_log_probability * is_clipped


def _penalize_violations(encoder: TableEncoder, rows: np.ndarray) -> np.ndarray:
    """Return the log-probabilities of the violated rules, as (rules, rows).

    No training row violated one, so Laplace's rule of succession applies.
    """
    located = encoder.locate_levels(rows)
    violations = [rule.find_violations(located) for rule in encoder.rules]
    return -log(encoder.row_count + 2) * np.reshape(violations, (-1, len(rows)))


def _compute_log_likelihoods(
    model: FittedModel, rows: np.ndarray, cell_medians: np.ndarray
) -> np.ndarray:
    """Return unnormalized scores, in which a missing value counts as a typical one."""
    scores = compute_unnormalized_scores(model, rows, seed=0, resolution=_RESOLUTION)
    return scores + (np.isnan(rows) * cell_medians).sum(axis=1)


def _apply_student_tails(model: FittedModel, scores: np.ndarray) -> np.ndarray:
    """Convert the negative, centered scores of d Gaussian units to a Student's t.

    With d degrees of freedom, a deficit s becomes d log(1 + s / d). A quadratic tail
    would outweigh all other evidence in a row with one large value.
    """
    count = (model.encoder.types or []).count("gaussian")
    return scores.clip(min=0) - count * np.log1p(-scores.clip(max=0) / count)


class OutlierScorer(NamedTuple):
    """Scores validated rows by a main model, followed by any Gaussian model."""

    models: Sequence[FittedModel]
    # For each model, the median log-probabilities of the training rows and their cells.
    row_medians: np.ndarray  # (models,)
    cell_medians: np.ndarray  # (models, columns)

    @classmethod
    def from_rows(cls, models: Sequence[FittedModel], rows: TrainingRows) -> Self:
        sample = rows.take_sample()
        # Imputing the other missing cells is much faster than marginalizing them.
        imputed = models[0].impute_rows(sample, 0, None)
        cells = [compute_cell_log_likelihoods(m, imputed, _RESOLUTION) for m in models]
        cell_medians = np.nanmedian(np.where(np.isnan(sample), np.nan, cells), axis=1)
        row_medians = [
            rows.compute_quantile(
                _compute_log_likelihoods(model, rows.values, each), 0.5
            )
            for model, each in zip(models, cell_medians, strict=True)
        ]
        return cls(models, np.array(row_medians), cell_medians)

    def score_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean over the models of the log-likelihood minus its median."""
        scores = [
            _compute_log_likelihoods(model, rows, cell_medians) - row_median
            for model, row_median, cell_medians in zip(*self, strict=True)
        ]
        scores[1:] = map(_apply_student_tails, self.models[1:], scores[1:], strict=True)
        encoder = self.models[0].encoder
        return (
            np.mean(scores, axis=0)
            + _penalize_clipped_cells(encoder, rows).sum(axis=1)
            + _penalize_violations(encoder, rows).sum(axis=0)
        )

    def score_cells(self, rows: np.ndarray) -> np.ndarray:
        """Return each cell's log-probability in the main model, minus its median."""
        model, encoder = self.models[0], self.models[0].encoder
        scores = compute_cell_log_likelihoods(model, rows, _RESOLUTION)
        scores += _penalize_clipped_cells(encoder, rows) - self.cell_medians[0]
        penalties = _penalize_violations(encoder, rows)
        for rule, penalty in zip(encoder.rules, penalties, strict=True):
            scores[:, rule.columns] += penalty[:, None]
        return np.where(np.isnan(rows), 0.0, scores)
