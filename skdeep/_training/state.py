"""The state of training. A stage holds NumPy arrays, and a learner a device's."""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf
from typing import Literal, NamedTuple, cast

import numpy as np

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import Parameters

type ResolvedParams = dict[str, str | float | None]  # by public parameter name


class Status(Enum):
    """The progress of a stage."""

    PENDING = auto()  # its initial weights will come from the earlier stages
    UNFINISHED = auto()  # it has weights, and epochs left to run
    FINISHED = auto()
    SUPERSEDED = auto()  # a later stage has its weights; only the history remains


class EpochRecord(NamedTuple):
    """One row of ``history_``."""

    epoch: int
    learning_rate: float
    loss: float
    validation_loss: float
    validation_log_likelihood: float


class ArrayContainer:
    """The base of the dataclasses that `map_arrays` traverses."""


@dataclass
class LikelihoodState(ArrayContainer):
    """The state of a `LikelihoodLearner`.

    A list has an array for each layer, or is empty if it is not used. A
    `MultiPredictionLearner` uses only the means, offsets and noise scale.
    """

    means: list[Array]  # moving averages of the data-dependent states
    offsets: list[Array] = field(default_factory=list)  # for centering
    update_count: int = 0
    # Of unbounded visible units: the factor that gives each column unit noise.
    inverse_noise_scale: Array | None = None
    velocity: list[Array] = field(default_factory=list)  # of weights, then of biases
    chains: list[Array] = field(default_factory=list)
    # A ring buffer of the odd layers' activations for recent training rows.
    activation_buffer: list[Array] = field(default_factory=list)
    buffer_index: int = 0
    pending_decay: float = 0.0  # the sum of rate * alpha since the last weight penalty
    # The principal directions, their variances, and the resulting low-rank factors.
    directions: list[Array] = field(default_factory=list)
    variances: list[Array] = field(default_factory=list)
    preconditioners: list[Array] = field(default_factory=list)
    # Of a pretrained DBM: the feed-forward network that computes its fixed codes.
    code_weights: list[Array] = field(default_factory=list)
    code_biases: list[Array] = field(default_factory=list)


@dataclass
class AdamState(ArrayContainer):
    """The state of a `BackpropagationLearner` or a `MultiPredictionLearner`."""

    moments: list[Array]
    update_count: int = 0
    squared_error: float = 1.0  # over the last epoch
    # For pseudo-labels: the class frequencies, and the offset that reproduces them.
    class_prior: Array | None = None
    logit_adjustment: Array | None = None


@dataclass
class AverageState(ArrayContainer):
    """The state of a `ParameterAverager`."""

    kind: Literal["none", "moving", "tail"] = "none"
    parameters: list[Array] = field(default_factory=list)  # as `Learner.arrays`
    iterate_count: int = 0


@dataclass
class AverageResidual:
    """The latest parameters minus their average, between calls of `partial_fit`."""

    differences: list[np.ndarray]
    checksum: float  # of the average; a mismatch means that weights were assigned


@dataclass
class StoppingState:
    """The state of an `EarlyStopping` rule. Its arrays stay on the host."""

    rule: Literal["none", "loss", "tolerance"] = "none"
    best_parameters: list[np.ndarray] = field(default_factory=list)
    best_loss: float = inf  # for `ToleranceStopping`, minus the log-likelihood
    no_improvement_count: int = 0  # consecutive evaluations
    has_converged: bool = False
    evaluated_update_count: int = 0  # the run's length at the last evaluation
    baseline: float = 0.0  # the log-likelihood of independent units


@dataclass
class RunState:
    """The state of a `TrainingSchedule`. A run is one call of `fit` on one stage."""

    epoch: int = 0
    average: AverageState = field(default_factory=AverageState)
    stopping: StoppingState = field(default_factory=StoppingState)
    final_epoch: int | None = None  # set once `tol` is reached

    def copy_with(self, transfer: Callable[[Array], Array]) -> RunState:
        """Return an independent copy, whose average is moved by ``transfer``."""
        average = map_arrays(transfer, self.average)
        return replace(self, average=average, stopping=replace(self.stopping))


@dataclass
class Stage:
    """The training of one machine: an RBM, a whole DBM, or a fine-tuned network."""

    name: str
    seed: list[int]  # together with an epoch's number, it seeds that epoch
    parameters: Parameters
    status: Status = Status.UNFINISHED
    has_labels: bool = False  # whether the top layer is the class label
    sweep_count: int = 0  # of mean field, if the objective is multi-prediction
    epoch_count: int = 0  # over all runs, as is the next
    update_count: int = 0
    # Records beyond `epoch_count` belong to a failed fit, and are ignored.
    history: list[EpochRecord] = field(default_factory=list)
    resolved_params: ResolvedParams = field(default_factory=dict)
    likelihood: LikelihoodState | None = None
    adam: AdamState | None = None
    run: RunState = field(default_factory=RunState)
    residual: AverageResidual | None = None
    row_sketch: np.ndarray | None = None  # counts the distinct rows of `partial_fit`

    @property
    def needs_training(self) -> bool:
        return self.status in (Status.PENDING, Status.UNFINISHED)

    @property
    def has_codes(self) -> bool:
        """Whether it is a DBM that is trained around fixed codes."""
        return bool(self.likelihood and self.likelihood.code_weights)

    def reset_run(self) -> None:
        """Start another run, if the stage has weights of its own."""
        if self.status in (Status.UNFINISHED, Status.FINISHED):
            self.status, self.run = Status.UNFINISHED, RunState()


def map_arrays[Tree](function: Callable[[Array], Array], tree: Tree) -> Tree:
    """Copy nested lists and `ArrayContainer`s, applying ``function`` to each array."""
    if getattr(tree, "ndim", 0):
        return cast(Tree, function(cast(Array, tree)))
    if isinstance(tree, list):
        return cast(Tree, [map_arrays(function, value) for value in tree])
    if isinstance(tree, ArrayContainer):
        items = vars(tree).items()
        return type(tree)(
            **{name: map_arrays(function, value) for name, value in items}
        )
    return tree
