"""The minibatch loop, and its checkpoints."""

from collections.abc import Iterable
from copy import copy, replace
from math import inf, isfinite
from typing import Protocol

import numpy as np

from skdeep._training.schedule import TrainingSchedule
from skdeep._training.state import (
    AverageResidual,
    EpochRecord,
    ResolvedParams,
    RunState,
    Stage,
    Status,
    map_arrays,
)

_MONITORED_ROW_COUNT = 200  # for the loss in `history_`


class Observer(Protocol):
    """Is notified of each stage and epoch, as nested tasks."""

    def begin_task(self, name: str, subtask_count: int | None = 0) -> None: ...

    def end_task(self) -> bool:
        """Return whether to stop the stage after this epoch."""
        ...


class Trainer:
    """Runs or resumes one stage, and writes a checkpoint into it after each epoch.

    The stage is consistent at every moment, and an epoch's random numbers depend only
    on its number, so a resumed run equals an uninterrupted one.
    """

    def __init__(
        self, stage: Stage, schedule: TrainingSchedule, resolved_params: ResolvedParams
    ) -> None:
        self.stage, self.schedule = stage, schedule
        self.resolved_params = resolved_params
        self.learner, self.backend = schedule.learner, schedule.backend
        self.epoch_count, self.update_count = stage.epoch_count, stage.update_count
        self.monitored = schedule.training.subsample(_MONITORED_ROW_COUNT)

    def train_stage(self, observer: Observer) -> None:
        stage, schedule = self.stage, self.schedule
        remaining_count = schedule.count_remaining_epochs(stage.run.epoch)
        observer.begin_task(f"layer {stage.name}", remaining_count)
        self._cache_rows()
        self.backend.seed(*stage.seed, 0)
        self.learner.load_state(stage, schedule.training)
        schedule.start_run(stage)
        if remaining_count == 0:
            self._save_checkpoint(Status.FINISHED, schedule.finish_run())
        while stage.status is Status.UNFINISHED:
            observer.begin_task("epoch")
            self._run_epoch()
            if observer.end_task() and stage.status is Status.UNFINISHED:
                self._save_checkpoint(Status.FINISHED, schedule.finish_run())
        observer.end_task()

    def _cache_rows(self) -> None:
        n_iter = self.schedule.config.n_iter
        for dataset in (self.schedule.training, self.monitored):
            dataset.cache_rows(inf if n_iter is None else n_iter)

    def _run_epoch(self) -> None:
        stage, learner, schedule = self.stage, self.learner, self.schedule
        self._cache_rows()  # the validation rows may have been added
        self.epoch_count += 1
        self.backend.seed(*stage.seed, self.epoch_count)
        order = np.arange(len(schedule.training))
        if schedule.config.shuffle:
            np.random.default_rng([*stage.seed, self.epoch_count, 1]).shuffle(order)
        first_rate, _ = schedule.get_hyperparameters(0, self.update_count)
        batches = schedule.training.iter_batches(order, schedule.batch_count)
        for index, batch in enumerate(batches):
            rate, alpha = schedule.get_hyperparameters(index, self.update_count)
            learner.update_parameters(batch, rate, alpha)
            self.update_count += 1
            schedule.update_average(index, self.update_count)
        learner.end_epoch()
        self._check_finite()

        evaluation, is_complete = schedule.end_epoch()
        residual = schedule.finish_run() if is_complete else None
        loss = self.monitored.compute_average(learner.compute_loss)
        record = EpochRecord(self.epoch_count, first_rate, loss, *evaluation)
        # Appending in place keeps a long series of partial fits linear in time.
        stage.history[self.epoch_count - 1 :] = [record]
        status = Status.FINISHED if is_complete else Status.UNFINISHED
        self._save_checkpoint(status, residual)

    def _check_finite(self) -> None:
        config, xp = self.schedule.config, self.backend.xp
        if not isfinite(sum(xp.sum(values) for values in self.learner.arrays)):
            raise ValueError(
                "Training diverged: the weights are no longer finite. Lower the "
                f"learning rate (learning_rate={config.learning_rate:g}) or the weight "
                f"penalty (alpha={config.alpha:g})."
            )

    def _save_checkpoint(
        self, status: Status, residual: AverageResidual | None
    ) -> None:
        machine, to_host = self.learner.machine, self.backend.copy_to_host
        saved, run = copy(self.stage), self.schedule.run
        weights, biases = map_arrays(to_host, [machine.weights, machine.biases])
        saved.parameters = replace(saved.parameters, weights=weights, biases=biases)
        self.learner.save_state(saved)
        saved.status, saved.residual = status, residual
        saved.run = (
            run.copy_with(to_host) if status is Status.UNFINISHED else RunState()
        )
        saved.epoch_count, saved.update_count = self.epoch_count, self.update_count
        saved.resolved_params = dict(self.resolved_params)
        if self.schedule.config.n_iter is None:
            saved.resolved_params["n_iter"] = run.epoch
        vars(self.stage).update(vars(saved))  # atomic with respect to Ctrl-C


def run_trainers(trainers: Iterable[Trainer], observer: Observer) -> None:
    """Run the stages in order. ``trainers`` may create each from its predecessor."""
    for trainer in trainers:
        with np.errstate(over="ignore", invalid="ignore"):  # divergence raises instead
            trainer.train_stage(observer)
