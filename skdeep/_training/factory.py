"""Assemble the trainer of a stage: its rows, defaults, learner and schedule."""

from collections.abc import Iterator
from copy import replace

import numpy as np

from skdeep._preprocessing.alphabet import count_protein_letters
from skdeep._preprocessing.dataset import Dataset
from skdeep._preprocessing.hashing import estimate_distinct_count, update_sketch
from skdeep._training.context import FitContext
from skdeep._training.defaults import DefaultResolver, Objective, StageContext
from skdeep._training.fixed_code_learner import FixedCodeLearner
from skdeep._training.label_learner import LabelLearner
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep._training.params import TrainingParams
from skdeep._training.schedule import TrainingSchedule
from skdeep._training.stages import compute_init_scales
from skdeep._training.state import ResolvedParams, Stage
from skdeep._training.statistics import (
    DataStatistics,
    compute_statistics,
    compute_total_variance,
    estimate_binarization_variance,
)
from skdeep._training.trainer import Trainer
from skdeep._validation import check_size

_LIKELIHOOD = Objective()


def iter_likelihood_trainer(
    context: FitContext,
    stage: Stage,
    params: TrainingParams,
    depth: int = 0,
    objective: Objective = _LIKELIHOOD,
) -> Iterator[Trainer]:
    """Yield the trainer of a Boltzmann machine, unless it has nothing to do.

    The machine models the output of the first ``depth`` stages.
    """
    if not stage.needs_training:
        return
    stops_by_tolerance = (
        params.allows_tolerance_stopping
        and context.validation_indices is not None
        and not objective.is_for_predictor
    )
    stops_early = (
        stops_by_tolerance or objective.stops_by_loss or params.early_stopping is True
    )
    training, validation = context.split_rows(
        stops_early or objective.excludes_validation,
        depth,
        with_targets=stage.has_labels,
        with_unlabeled=objective.generative > 0,
    )
    if not stops_early:
        validation = None
    if not len(training):  # a chunk without labels, for an objective that needs them
        return
    if not depth:  # the learner applies the noise scale, which changes at every update
        training = replace(training, encoder=context.base_encoder)
        validation = validation and replace(validation, encoder=context.base_encoder)
    has_missing_values = context.has_missing_values and not depth
    if stage.has_labels:
        has_missing_values = not context.is_labeled.all()
    is_fractional = (stops_by_tolerance or stage.has_codes) and context.is_fractional
    encoder = context.base_encoder
    letter_count = count_protein_letters(encoder.columns or [], encoder.types or [])
    stage_context = StageContext(
        context.is_incremental,
        has_missing_values,
        stops_by_tolerance,
        is_fractional,
        letter_count=0 if depth else letter_count,
    )
    statistics = _compute_stage_statistics(context, stage, training)
    resolver = DefaultResolver(params, stage, objective, statistics, stage_context)
    schedule_config = resolver.build_schedule_config()
    config = resolver.build_gradient_config(schedule_config)
    machine = stage.parameters.to_machine(context.backend, copy=True)
    chain_count = config.total_chain_count
    check_size(chain_count * sum(machine.sizes), f"n_chains={chain_count:,} in total")
    learner: LikelihoodLearner
    if stage.has_labels:
        weights = objective.generative, objective.discriminative
        learner = LabelLearner(machine, config, *weights)
    elif stage.has_codes:
        learner = FixedCodeLearner(machine, config)
    else:
        learner = LikelihoodLearner(machine, config)
    if not depth:
        with np.errstate(over="ignore"):  # only the reported loss is affected
            learner.error_scale = context.backend.asarray(context.base_encoder.scale)
    schedule = TrainingSchedule(learner, schedule_config, training, validation)
    is_generative = not objective.is_for_predictor
    yield create_trainer(stage, schedule, params, vars(config), is_generative)


def _compute_stage_statistics(
    context: FitContext, stage: Stage, dataset: Dataset
) -> DataStatistics:
    units, state = stage.parameters.units[0], stage.likelihood
    if context.is_incremental:
        stage.row_sketch = update_sketch(stage.row_sketch, context.X)
    if not (context.is_incremental and state and stage.row_sketch is not None):
        return compute_statistics(dataset, units)
    # A chunk may be one row or one class, so the learner's own statistics are used.
    backend = context.backend
    return DataStatistics(
        row_count=len(dataset),
        distinct_count=max(estimate_distinct_count(stage.row_sketch), len(dataset)),
        variance=compute_total_variance(
            backend, units, backend.asarray(state.means[0])
        ),
        top_eigenvalues=state.variances[0] if state.variances else np.ones(1),
        binarization_variance=estimate_binarization_variance(dataset, units),
    )


def create_trainer(
    stage: Stage,
    schedule: TrainingSchedule,
    params: TrainingParams,
    learner_params: ResolvedParams,
    is_generative: bool = False,
) -> Trainer:
    """Return a trainer that reports the resolved values of ``params``."""
    config, sizes = schedule.config, schedule.learner.machine.sizes
    batch_size = min(config.batch_size, len(schedule.training))
    check_size(batch_size * sum(sizes), f"batch_size={batch_size:,}")
    scales = compute_init_scales(params, stage.parameters.units, sizes, is_generative)
    values = {"init_scale": scales[0]} | vars(config) | learner_params
    resolved = {name: values[name] for name in vars(params) if name in values}
    if config.n_iter is not None:
        del resolved["tol"]
    resolved["early_stopping"] = schedule.validation is not None
    return Trainer(stage, schedule, resolved)
