"""The training schedule of `fit`, `partial_fit`, pretraining and fine-tuning.

It combines a `LearningRateScheduler`, a `ParameterAverager` and an `EarlyStopping`
rule. The length of a run is ``n_iter`` epochs or, if that is None, is set by ``tol``.
"""

from math import ceil

from skdeep._preprocessing.dataset import Dataset
from skdeep._training.averaging import ParameterAverager
from skdeep._training.config import ScheduleConfig
from skdeep._training.early_stopping import (
    EarlyStopping,
    Evaluation,
    LossStopping,
    ToleranceStopping,
)
from skdeep._training.learner import Learner
from skdeep._training.learning_rate import LearningRateScheduler
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep._training.state import (
    AverageResidual,
    AverageState,
    Stage,
    StoppingState,
    map_arrays,
)

# After convergence, training continues on all rows for this fraction of its length.
REFIT_FRACTION = 0.25


class TrainingSchedule:
    """Controls one run of a stage. All of its state is in ``run``."""

    def __init__(
        self,
        learner: Learner,
        config: ScheduleConfig,
        training: Dataset,
        validation: Dataset | None,
    ) -> None:
        self.learner, self.config = learner, config
        self.training, self.validation = training, validation
        self.backend = learner.machine.backend
        self.scheduler = LearningRateScheduler(
            config.learning_rate, config.learning_rate_schedule
        )

    def start_run(self, stage: Stage) -> None:
        """Begin or resume the stage's run, once the learner has started."""
        self.run = stage.run.copy_with(self.backend.copy_to_device)
        self._discard_incompatible_state()
        self.averager = ParameterAverager(self.learner, self.run.average)
        self.stopping = self._create_stopping_rule()
        if self.config.has_moving_average and not self.run.average.parameters:
            self.averager.reset()
            if stage.residual and self.config.is_incremental:
                self.averager.add_residual(stage.residual)
        if self._is_refitting:
            self._add_validation_rows()

    def _discard_incompatible_state(self) -> None:
        """Parameters may have changed since the run was interrupted."""
        run, config = self.run, self.config
        average = AverageState("tail" if config.average else "none")
        if config.has_moving_average:
            average.kind = "moving"
        if run.average.kind != average.kind:
            run.average = average
        stopping = StoppingState("none" if self.validation is None else "loss")
        if config.n_iter is None:
            stopping.rule = "tolerance"
        if run.stopping.rule != stopping.rule:
            run.stopping, run.final_epoch = stopping, None

    def _create_stopping_rule(self) -> EarlyStopping | None:
        learner, state, config = self.learner, self.run.stopping, self.config
        if self.validation is None:
            return None
        if config.n_iter is not None:
            return LossStopping(
                learner, state, self.validation, config.n_iter_no_change
            )
        assert isinstance(learner, LikelihoodLearner)
        return ToleranceStopping(learner, state, self.training, self.validation, config)

    @property
    def batch_count(self) -> int:
        """The number of updates in an epoch."""
        return ceil(len(self.training) / self.config.batch_size)

    @property
    def _is_refitting(self) -> bool:
        return self.run.final_epoch is not None

    def count_remaining_epochs(self, epoch: int) -> int | None:
        """Return the maximum number of epochs after ``epoch``; None if unknown."""
        n_iter = self.config.n_iter
        return None if n_iter is None else max(n_iter - epoch, 0)

    def get_hyperparameters(
        self, batch_index: int, update_count: int
    ) -> tuple[float, float]:
        """Return the learning rate and ``alpha`` for a batch of the current epoch."""
        config, progress = self.config, 0.0
        if config.n_iter:
            progress = (self.run.epoch + batch_index / self.batch_count) / config.n_iter
        alpha = config.alpha * (1 - progress * config.anneal_alpha)
        factor = config.refit_rate_factor if self._is_refitting else 1
        return factor * self.scheduler.compute_rate(update_count, progress), alpha

    def update_average(self, batch_index: int, update_count: int) -> None:
        """Average the parameters after a batch, the stage's ``update_count``-th."""
        config, batch_count = self.config, self.batch_count
        if config.has_moving_average:
            is_epoch_end = batch_index == batch_count - 1
            self.averager.update_moving_average(update_count, is_epoch_end)
        elif config.average and config.n_iter:
            remaining = (config.n_iter - self.run.epoch) * batch_count - batch_index - 1
            tail_length = round(config.average * config.n_iter * batch_count)
            self.averager.update_tail_average(remaining, tail_length)

    def end_epoch(self) -> tuple[Evaluation, bool]:
        """Return the validation metrics, and whether the run is complete."""
        run, evaluation = self.run, Evaluation()
        run.epoch += 1
        update_count = run.epoch * self.batch_count
        if self._is_refitting:
            if run.epoch == run.final_epoch:
                self._end_refit(update_count)
            return evaluation, run.epoch == run.final_epoch
        if self.stopping and self.stopping.should_evaluate(update_count):
            with self.averager.use_average():
                evaluation = self.stopping.evaluate(update_count)
        if run.stopping.has_converged and self.config.n_iter is None:
            self._start_refit()
            return evaluation, False
        return evaluation, run.stopping.has_converged or run.epoch == self.config.n_iter

    def _start_refit(self) -> None:
        self._restore_best()
        self.averager.reset()
        self.run.final_epoch = self.run.epoch + ceil(REFIT_FRACTION * self.run.epoch)
        self._add_validation_rows()

    def _end_refit(self, update_count: int) -> None:
        """Keep the refitted model, unless it is worse even on rows that it has seen."""
        assert self.stopping is not None
        self.learner.assign_parameters(self.run.average.parameters)
        if self.config.refit_rate_factor == 1:  # at a low rate it cannot become worse
            self.stopping.evaluate(update_count)
            self._restore_best()
        self.averager.reset()

    def _add_validation_rows(self) -> None:
        if self.validation is not None and self.config.refits_validation:
            self.training = self.training.concatenate(self.validation)

    def _restore_best(self) -> None:
        best = self.run.stopping.best_parameters
        self.learner.assign_parameters(map_arrays(self.backend.asarray, best))

    def finish_run(self) -> AverageResidual | None:
        """Leave the final model in the learner.

        Return what the next call of `partial_fit` needs to continue.
        """
        keeps_residual = self.config.is_incremental and self.config.has_moving_average
        latest = self.learner.copy_parameters() if keeps_residual else []
        self.learner.assign_parameters(self.run.average.parameters)
        if isinstance(self.stopping, LossStopping):
            self._restore_best()
        return self.averager.compute_residual(latest) if keeps_residual else None
