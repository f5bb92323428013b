"""Resolve "auto" parameters, as smooth functions of a stage and its data statistics.

The values were chosen on validation rows, for likelihood and for features together.
"""

from copy import replace
from dataclasses import dataclass
from math import sqrt
from typing import Literal, NamedTuple

import numpy as np

from skdeep._training.config import (
    BackpropagationConfig,
    GradientConfig,
    Penalty,
    ScheduleConfig,
    VisibleSampling,
)
from skdeep._training.params import DEFAULT_TOL, TrainingParams
from skdeep._training.state import Stage
from skdeep._training.statistics import DataStatistics
from skdeep._typing import Auto

type Task = Literal["classify", "regress", "autoencode"]


class Objective(NamedTuple):
    """The purpose for which a Boltzmann machine is trained."""

    generative: float = 1.0  # the weight of the likelihood of all its visible units
    discriminative: float = 0.0  # the weight of that of the labels given the rest
    pretraining_target: Literal["dbm", "network"] | None = (
        None  # if it is being pretrained
    )
    n_mean_field_steps: int = 0
    excludes_validation: bool = False  # whose labels will evaluate the predictor
    stops_by_loss: bool = False  # even if early_stopping is "auto"

    @property
    def is_for_predictor(self) -> bool:
        """Whether it serves a predictor, for which the density is secondary."""
        return self.pretraining_target == "network" or self.discriminative > 0


class StageContext(NamedTuple):
    """The properties of the call that affect a stage's defaults."""

    is_incremental: bool
    has_missing_values: bool
    stops_by_tolerance: bool
    is_fractional: bool  # whether the model's input is read as probabilities


def _resolve[Value](value: Value | Auto, default: Value) -> Value:
    return default if value == "auto" else value


def _compute_hill_fraction(value: float, middle: float, steepness: int) -> float:
    """Rise smoothly from 0 to 1, and equal 0.5 where ``value`` is ``middle``."""
    return 1 - 1 / (1 + (value / middle) ** steepness)


def count_epochs(
    row_count: int, batch_size: int, update_count: float, low: int, high: int
) -> int:
    """Return the epochs that give about ``update_count`` updates, within the bounds."""
    return min(
        max(round(update_count * batch_size / max(row_count, batch_size)), low), high
    )


def _build_base_schedule(
    params: TrainingParams, rate: float, batch_size: int, n_iter: int, alpha: float
) -> ScheduleConfig:
    n_iter = _resolve(params.n_iter, n_iter)
    n_iter_no_change = params.n_iter_no_change
    if params.early_stopping == "auto":  # it must tolerate a slow start
        n_iter_no_change = max(n_iter_no_change, n_iter // 2)
    return ScheduleConfig(
        learning_rate=float(_resolve(params.learning_rate, rate)),
        learning_rate_schedule=_resolve(params.learning_rate_schedule, "linear"),
        batch_size=batch_size,
        n_iter=n_iter,
        tol=params.tol,
        alpha=_resolve(params.alpha, alpha),
        anneal_alpha=params.anneal_alpha,
        average=params.average,
        shuffle=params.shuffle,
        n_iter_no_change=n_iter_no_change,
    )


def build_generative_schedule(
    params: TrainingParams,
    rate: float,
    batch_size: int,
    n_iter: int,
    alpha: float,
    is_incremental: bool,
    stops_by_tolerance: bool,
) -> ScheduleConfig:
    """Return the schedule of a Boltzmann machine, given the values for "auto"."""
    config = _build_base_schedule(params, rate, batch_size, n_iter, alpha)
    is_averaged = params.learning_rate_schedule == "auto"
    decay = config.learning_rate_schedule
    if is_averaged or (is_incremental and decay == "linear"):
        decay = "inverse_sqrt"
    return replace(
        config,
        learning_rate_schedule=decay,
        n_iter=1 if is_incremental else None if stops_by_tolerance else config.n_iter,
        has_moving_average=is_averaged and not params.average,
        is_incremental=is_incremental,
    )


@dataclass(frozen=True)
class TunedConstants:
    """The defaults of likelihood training. `benchmarks.ablation` varies each."""

    # The learning rate is one of these over the root of the visible variance.
    bounded_rate: float = 5.0
    unbounded_rate: float = 0.35
    unbounded_pretraining_rate: float = 0.1  # more would saturate a predictor's units
    # The chains of a pretrained DBM mix slowly, and lag behind faster training. For
    # fractional input the features have priority, and gain from the full rate.
    pretrained_dbm_rate_factor: float = 0.2
    # Averaging noisy iterates underweights rare categories, so a table's run ends at a
    # low rate, which restores their frequencies.
    table_refit_rate_factor: float = 0.05
    undamped_rate_factor: float = 0.2
    bounded_damping: float = 0.6
    unbounded_damping: float = 2.4
    batch_size: int = 100  # for many rows; also the number of chains
    l1_strength: float = 2.5
    l2_strength: float = 0.75
    min_activity: float = 0.1  # the lowest automatic `sparsity_target`
    # At the default `tol`, the limit on updates is this factor times the square root of
    # the row count. The likelihood of fractional rows is that of random samples from
    # them, and keeps rising long after the features have stopped improving.
    update_limit_factor: float = 130
    fractional_update_limit_factor: float = 33
    # The length of a run that `tol` cannot end, and of a network's pretraining.
    update_count: int = 4000
    pretraining_update_count: int = 1000


TUNED = TunedConstants()


class DefaultResolver:
    """Resolves the parameters of an RBM, a label RBM or a DBM."""

    def __init__(
        self,
        params: TrainingParams,
        stage: Stage,
        objective: Objective,
        data: DataStatistics,
        context: StageContext,
    ) -> None:
        self.params, self.objective, self.data, self.context = (
            params,
            objective,
            data,
            context,
        )
        units, self.sizes = stage.parameters.units, stage.parameters.sizes
        self.trial_count = units[0].trial_count
        self.is_bounded = all(layer.is_bounded for layer in units)
        self.is_deep = len(self.sizes) > 2 and not stage.has_labels
        self.is_table = bool(units[0].columns)
        self.has_codes = stage.has_codes
        self.is_centered = params.center not in (False, "tanh")
        # Where most entries are missing, only patterns over many columns are visible.
        prefers_l1 = (
            not objective.is_for_predictor
            and params.alpha == "auto"
            and data.observed_fraction > 0.5
        )
        self.penalty: Penalty = _resolve(params.penalty, "l1" if prefers_l1 else "l2")
        damping = TUNED.bounded_damping if self.is_bounded else TUNED.unbounded_damping
        self.damping = _resolve(params.damping, damping if self.is_centered else None)

    def _compute_learning_rate(self, batch_size: int) -> float:
        params, objective, data = self.params, self.objective, self.data
        # The gradient noise grows with the total variance, and falls with the batch.
        variance = (
            self.trial_count * data.variance if self.is_bounded else self.sizes[0]
        )
        rate = TUNED.bounded_rate if self.is_bounded else TUNED.unbounded_rate
        if objective.is_for_predictor and not self.is_bounded:
            rate = TUNED.unbounded_pretraining_rate
        rate /= sqrt(16 + variance)
        rate *= sqrt(
            min(batch_size, data.row_count, TUNED.batch_size) / TUNED.batch_size
        )
        rate *= sqrt(
            data.observed_fraction
        )  # samples for missing values add only noise
        rate *= TUNED.undamped_rate_factor if self.damping is None else 1
        if self.has_codes and not self.context.is_fractional:
            rate *= TUNED.pretrained_dbm_rate_factor
        # The discriminative gradient is exact and is not preconditioned.
        rates = (
            [3 / sqrt(np.clip(variance, 36, 400))] if objective.discriminative else []
        )
        rates += [rate / objective.generative] if objective.generative else []
        # A tanh unit multiplies the step by four at each end of a weight.
        return min(rates) * (1 - params.momentum) / 16 ** (params.center == "tanh")

    def _compute_batch_size(self) -> int:
        if self.objective.discriminative:
            return min(max(self.data.row_count // 250, 20), TUNED.batch_size)
        fraction = _compute_hill_fraction(
            self.data.distinct_count, 4 * TUNED.batch_size, 1
        )
        return 4 + round((TUNED.batch_size - 4) * fraction)

    def _compute_alpha(self) -> float:
        if self.objective.is_for_predictor:
            return 1e-4
        # Overfitting grows with the variance that no principal direction explains, and
        # that is not drawn again for each batch.
        data = self.data
        strength = TUNED.l1_strength if self.penalty == "l1" else TUNED.l2_strength
        explained = float(data.top_eigenvalues.sum()) + data.binarization_variance
        residual = max(1 - explained / (data.variance + 1e-9), 0.2)
        alpha = strength * data.variance * residual**2 / data.distinct_count
        # A stronger penalty would erase even the strongest feature.
        return min(
            alpha,
            0.25 * float(data.top_eigenvalues.max()) * data.observed_fraction**0.75,
        )

    def _compute_epoch_count(self, batch_size: int) -> int:
        if self.objective.pretraining_target == "network":
            update_count = TUNED.pretraining_update_count
            return count_epochs(self.data.row_count, batch_size, update_count, 5, 100)
        update_count = TUNED.update_count * (2 if self.objective.discriminative else 1)
        return count_epochs(self.data.row_count, batch_size, update_count, 10, 300)

    def _compute_max_update_count(self, batch_size: int) -> int:
        if not self.context.stops_by_tolerance:
            return 0
        factor = (
            TUNED.fractional_update_limit_factor
            if self.context.is_fractional
            else TUNED.update_limit_factor
        )
        count = factor * sqrt(
            max(self.data.row_count, 400) * DEFAULT_TOL / self.params.tol
        )
        return round(count * max(self._compute_batch_size() / batch_size, 1))

    def build_schedule_config(self) -> ScheduleConfig:
        params, context = self.params, self.context
        batch_size = _resolve(params.batch_size, self._compute_batch_size())
        config = build_generative_schedule(
            params,
            self._compute_learning_rate(batch_size),
            batch_size,
            self._compute_epoch_count(batch_size),
            self._compute_alpha(),
            context.is_incremental,
            context.stops_by_tolerance,
        )
        return replace(
            config,
            max_update_count=self._compute_max_update_count(batch_size),
            refit_rate_factor=TUNED.table_refit_rate_factor if self.is_table else 1.0,
            refits_validation=not (
                self.objective.pretraining_target == "dbm"
                or self.objective.excludes_validation
            ),
        )

    def _compute_sparsity(self) -> tuple[float | None, float]:
        """Return the hidden units' target activity, and the penalty's strength."""
        if self.params.sparsity_target != "auto":
            return self.params.sparsity_target, 1.0
        if self.is_deep or not self.is_centered:
            return None, 0.0
        strength = _compute_hill_fraction(
            self.sizes[1], 64, 4
        )  # a narrow layer needs all its capacity
        if not self.is_bounded:
            return 0.15, strength
        # The activity of a bit whose variance is the mean variance of the columns.
        variance = min(self.data.variance / self.sizes[0], 0.25)
        return max(0.5 - sqrt(0.25 - variance), TUNED.min_activity), strength

    def build_gradient_config(self, schedule: ScheduleConfig) -> GradientConfig:
        params, data, context = self.params, self.data, self.context
        sampling: VisibleSampling = _resolve(params.sample_visible, "both")
        if sampling == "both" and not data.binarization_variance:
            sampling = "chains"  # sampling leaves binary data unchanged
        uses_pcd = self.objective.is_for_predictor or sampling == "none"
        n_chains = min(schedule.batch_size, max(data.row_count, 1000))
        if params.batch_size == "auto" and not self.objective.discriminative:
            n_chains = TUNED.batch_size
        target, strength = self._compute_sparsity()
        activity = 0.15 if self.is_deep else 0.5
        if target is not None:
            activity += strength * (target - activity)
        return GradientConfig(
            momentum=params.momentum,
            algorithm=_resolve(params.algorithm, "pcd" if uses_pcd else "jumps"),
            n_gibbs_steps=_resolve(params.n_gibbs_steps, 1),
            n_chains=_resolve(params.n_chains, n_chains),
            n_temperatures=params.n_temperatures,
            n_mean_field_steps=self.objective.n_mean_field_steps,
            sample_visible=sampling,
            center=params.center,
            damping=self.damping,
            penalty=self.penalty,
            sparsity_target=target,
            sparsity_strength=strength,
            initial_activity=0.5 if params.center == "tanh" else activity,
            is_incremental=context.is_incremental and schedule.has_moving_average,
            # Only the chains' own noise can distinguish units that start equal.
            uses_sampled_statistics=params.init_scale == 0,
            # A predictor does best on columns that are only standardized.
            learns_noise_scale=not self.objective.is_for_predictor,
            has_missing_values=context.has_missing_values,
        )


def resolve_fine_tuning(
    params: TrainingParams,
    dropouts: tuple[float | Auto, float | Auto],
    stage: Stage,
    data: DataStatistics,
    task: Task,
) -> tuple[ScheduleConfig, BackpropagationConfig]:
    """Resolve the parameters of backpropagation, and its hidden and input dropout."""
    row_count, parameters = data.row_count, stage.parameters
    alpha, dropout = {
        "classify": (min(0.2, 40 / row_count), 0.2),
        "regress": (min(2, 400 / row_count), 0.05),
        "autoencode": (0.0, 0.0),
    }[task]
    rate, input_dropout = 0.003, 0.0
    if task == "classify":
        # Input dropout helps only where many columns are redundant, as in an image.
        redundancy = min(1.3 * data.redundancy, 1) * _compute_hill_fraction(
            parameters.sizes[0], 40, 4
        )
        rate += 0.007 * (1 - redundancy)
        input_dropout = 0.3 * redundancy * parameters.units[0].is_bounded
    batch_size = _resolve(params.batch_size, int(np.clip(row_count // 40, 16, 128)))
    # With very few rows an epoch is one update, and 200 epochs are too few.
    high = max(200, count_epochs(row_count, batch_size, 1000, 1, 1000))
    n_iter = count_epochs(row_count, batch_size, 4000, 20, high)
    return _build_base_schedule(
        params, rate, batch_size, n_iter, alpha
    ), BackpropagationConfig(
        dropout=_resolve(dropouts[0], dropout),
        input_dropout=_resolve(dropouts[1], input_dropout),
        scales_decay_by_error=task == "regress" and params.alpha == "auto",
    )
