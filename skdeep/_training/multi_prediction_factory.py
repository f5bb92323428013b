"""Assemble the trainer of a multi-prediction stage, and resolve its defaults."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass, fields
from math import ceil, sqrt

from skdeep._preprocessing.dataset import Dataset
from skdeep._preprocessing.hashing import estimate_distinct_count, update_sketch
from skdeep._preprocessing.ratings import RatingDataset, count_observed_entries
from skdeep._training.config import ScheduleConfig
from skdeep._training.context import FitContext
from skdeep._training.defaults import build_generative_schedule, count_epochs
from skdeep._training.factory import create_trainer
from skdeep._training.multi_prediction_learner import MultiPredictionLearner
from skdeep._training.params import DEFAULT_TOL, TrainingParams
from skdeep._training.rating_learner import RatingLearner
from skdeep._training.schedule import TrainingSchedule
from skdeep._training.state import Stage
from skdeep._training.trainer import Trainer


@dataclass(frozen=True)
class MultiPredictionDefaults:
    """Chosen on validation rows, for the error of imputation."""

    # The learning rate is one of these over the root of the first hidden layer's size.
    bounded_rate: float = 0.15
    unbounded_rate: float = 0.08
    min_layer_size: int = 32
    batch_size: int = 64
    # `alpha` is this over the root of the mean number of observed entries in a column.
    alpha_factor: float = 11.0
    min_entry_count: int = 50
    # At the default `tol`, the update count is this times the root of the row count.
    update_count_factor: float = 30.0
    min_row_count: int = 900
    max_epoch_count: int = 300


DEFAULTS = MultiPredictionDefaults()


def _resolve_schedule(
    context: FitContext, stage: Stage, params: TrainingParams, row_count: int
) -> ScheduleConfig:
    """Return a run of fixed length: on all rows, it beats stopping by validation."""
    X, defaults = context.X, DEFAULTS
    if context.is_incremental:
        stage.row_sketch = update_sketch(stage.row_sketch, X)
        row_count = round(estimate_distinct_count(stage.row_sketch))
    elif params.learning_rate_schedule == "auto":
        params = replace(params, learning_rate_schedule="linear")
    entry_count = row_count * float(count_observed_entries(X).mean()) / X.shape[0]
    batch_size = (
        defaults.batch_size if params.batch_size == "auto" else params.batch_size
    )
    length_factor = sqrt(DEFAULT_TOL / params.tol)
    update_count = (
        length_factor
        * defaults.update_count_factor
        * sqrt(max(row_count, defaults.min_row_count))
    )
    max_epoch_count = ceil(length_factor * defaults.max_epoch_count)
    parameters = stage.parameters
    rate = (
        defaults.bounded_rate
        if all(units.is_bounded for units in parameters.units)
        else defaults.unbounded_rate
    )
    return build_generative_schedule(
        params,
        rate / sqrt(max(parameters.sizes[1], defaults.min_layer_size)),
        batch_size,
        count_epochs(row_count, batch_size, update_count, 1, max_epoch_count),
        defaults.alpha_factor / sqrt(max(entry_count, defaults.min_entry_count)),
        context.is_incremental,
        stops_by_tolerance=False,
    )


def iter_multi_prediction_trainer(
    context: FitContext, stage: Stage, params: TrainingParams, sweep_count: int
) -> Iterator[Trainer]:
    """Yield the trainer of an RBM or a DBM, unless it has nothing to do."""
    if not stage.needs_training:
        return
    machine = stage.parameters.to_machine(context.backend, copy=True)
    machine.sweep_count = stage.sweep_count = sweep_count
    has_ratings = context.base_encoder.rating_range is not None

    def convert(dataset: Dataset) -> Dataset:
        # The learner applies the noise scale, which changes at every update.
        arguments = {
            f.name: getattr(dataset, f.name) for f in fields(dataset) if f.init
        }
        arguments["encoder"] = context.base_encoder
        return (RatingDataset if has_ratings else Dataset)(**arguments)

    training, validation = context.split_rows(params.early_stopping is True)
    config = _resolve_schedule(context, stage, params, len(training))
    learner = (RatingLearner if has_ratings else MultiPredictionLearner)(machine)
    schedule = TrainingSchedule(
        learner, config, convert(training), validation and convert(validation)
    )
    yield create_trainer(stage, schedule, params, {"penalty": "l2"}, is_generative=True)
