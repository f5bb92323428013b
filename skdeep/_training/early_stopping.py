"""The two stopping rules. Each evaluates validation rows and keeps the best model."""

from abc import ABC, abstractmethod
from math import inf, nan, sqrt
from typing import NamedTuple, override

from skdeep._preprocessing.dataset import Dataset
from skdeep._training.config import ScheduleConfig
from skdeep._training.learner import Learner
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep._training.state import StoppingState, map_arrays
from skdeep._training.validation_likelihood import ValidationLikelihood

# The first evaluation comes after this factor times the square root of the row count,
# in updates: more rows support a longer run, which a short plateau must not end.
FIRST_EVALUATION_FACTOR, _MIN_FIRST_EVALUATION_UPDATES = 12, 200
# Hidden units may need many updates to find their first features. Until the gain
# reaches this many nats, a run continues for at least this many updates.
_WARMUP_GAIN, _WARMUP_UPDATE_COUNT = 1.0, 2000
# An annealing step costs about as much as an update. The bias of the estimate grows
# with the weights, so later evaluations take more steps.
UPDATES_PER_ANNEALING_STEP, _MAX_ANNEALING_STEPS = 16, 1000


class Evaluation(NamedTuple):
    """The validation metrics of an epoch; NaN where they were not computed."""

    loss: float = nan
    log_likelihood: float = nan


class EarlyStopping(ABC):
    """Decides when a run ends, by setting ``state.has_converged``."""

    def __init__(self, learner: Learner, state: StoppingState) -> None:
        self.learner, self.state = learner, state

    def should_evaluate(self, update_count: int) -> bool:
        """Whether to evaluate after ``update_count`` updates of the run."""
        return True

    @abstractmethod
    def evaluate(self, update_count: int) -> Evaluation:
        """Evaluate the learner's parameters, and update the state."""

    def _record_loss(self, loss: float) -> bool:
        """Keep the parameters if ``loss`` is a new minimum; return whether it is."""
        if is_best := loss < self.state.best_loss:
            to_host = self.learner.machine.backend.copy_to_host
            self.state.best_parameters = map_arrays(to_host, self.learner.arrays)
            self.state.best_loss = loss
        return is_best


class LossStopping(EarlyStopping):
    """Stops after ``n_iter_no_change`` epochs without a lower validation loss."""

    def __init__(
        self,
        learner: Learner,
        state: StoppingState,
        dataset: Dataset,
        n_iter_no_change: int,
    ) -> None:
        super().__init__(learner, state)
        self.dataset, self.n_iter_no_change = dataset, n_iter_no_change

    @override
    def evaluate(self, update_count: int) -> Evaluation:
        state, loss = self.state, self.learner.compute_validation_loss(self.dataset)
        is_best = self._record_loss(loss)
        state.no_improvement_count = 0 if is_best else state.no_improvement_count + 1
        state.has_converged = state.no_improvement_count >= self.n_iter_no_change
        return Evaluation(loss=loss)


class ToleranceStopping(EarlyStopping):
    """Stops when doubling the run's length adds less than ``tol`` of the gain.

    The gain is the validation log-likelihood minus that of independent units. A run
    also stops at ``max_update_count``.
    """

    def __init__(
        self,
        learner: LikelihoodLearner,
        state: StoppingState,
        training: Dataset,
        validation: Dataset,
        config: ScheduleConfig,
    ) -> None:
        super().__init__(learner, state)
        self.likelihood = ValidationLikelihood(learner, validation)
        self.training = training
        self.tol, self.max_update_count = config.tol, config.max_update_count

    @override
    def should_evaluate(self, update_count: int) -> bool:
        if update_count >= self.max_update_count:
            return True
        if self.state.evaluated_update_count:
            return update_count >= 2 * self.state.evaluated_update_count
        first = FIRST_EVALUATION_FACTOR * sqrt(len(self.training))
        return update_count >= max(first, _MIN_FIRST_EVALUATION_UPDATES)

    @override
    def evaluate(self, update_count: int) -> Evaluation:
        state = self.state
        step_count = min(
            update_count // UPDATES_PER_ANNEALING_STEP, _MAX_ANNEALING_STEPS
        )
        log_likelihood, standard_error = self.likelihood.estimate_current(step_count)
        if state.best_loss == inf:
            state.baseline = self.likelihood.compute_baseline(self.training)
        improvement = log_likelihood + state.best_loss
        self._record_loss(-log_likelihood)
        gain = -state.best_loss - state.baseline
        is_warmup = gain < _WARMUP_GAIN and update_count < _WARMUP_UPDATE_COUNT
        threshold = -inf if is_warmup else self.tol * max(gain, 0)
        if improvement > threshold:
            state.no_improvement_count = 0
        else:
            state.no_improvement_count += 1
        # A decrease may be noise in the weights of the modes or in log Z, so it must
        # occur twice in a row.
        state.has_converged = (
            abs(improvement) + standard_error <= threshold
            or state.no_improvement_count > 1
            or update_count >= self.max_update_count
        )
        state.evaluated_update_count = update_count
        return Evaluation(log_likelihood=log_likelihood)
