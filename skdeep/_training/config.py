"""Training parameters after validation, with every "auto" resolved."""

from dataclasses import dataclass
from typing import Literal

type Algorithm = Literal["jumps", "pcd", "cd", "pt"]
type Penalty = Literal["l1", "l2"]
type Centering = bool | Literal["tanh"]
type VisibleSampling = Literal["both", "chains", "none"]
type LearningRateDecay = Literal["linear", "constant", "inverse_sqrt"]


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig:
    """The configuration of a `TrainingSchedule`."""

    learning_rate: float
    learning_rate_schedule: LearningRateDecay
    batch_size: int
    n_iter: int | None  # None if `tol` sets the length
    tol: float
    alpha: float
    anneal_alpha: bool
    average: float
    shuffle: bool
    n_iter_no_change: int
    max_update_count: int = 0  # of a run that `tol` ends
    has_moving_average: bool = False
    is_incremental: bool = False  # whether the run is one call of `partial_fit`
    # False if a later stage evaluates the same validation rows.
    refits_validation: bool = True
    refit_rate_factor: float = 1.0  # on the learning rate, after `tol` is reached


@dataclass(frozen=True, kw_only=True)
class GradientConfig:
    """The configuration of a `LikelihoodLearner`."""

    momentum: float
    algorithm: Algorithm
    n_gibbs_steps: int
    n_chains: int
    n_temperatures: int
    n_mean_field_steps: int
    sample_visible: VisibleSampling
    center: Centering
    damping: float | None  # the preconditioner's variance limit
    penalty: Penalty
    sparsity_target: float | None
    sparsity_strength: float
    initial_activity: float
    is_incremental: bool  # whether consecutive batches may hold different classes
    uses_sampled_statistics: bool  # samples, not means, of the chains' odd layers
    learns_noise_scale: bool
    has_missing_values: bool
    # If positive, each group of this many visible units is a site of an alignment, and
    # "l2" assumes that the weights of similar letters are correlated.
    letter_count: int = 0

    @property
    def total_chain_count(self) -> int:
        """The number of chains at all temperatures together."""
        return self.n_chains * (self.n_temperatures if self.algorithm == "pt" else 1)


@dataclass(frozen=True, kw_only=True)
class BackpropagationConfig:
    """The configuration of a `BackpropagationLearner`."""

    dropout: float = 0.0
    input_dropout: float = 0.0
    # Multiply the weight decay by the last epoch's squared error, as a Gaussian prior
    # is scaled by the noise variance: noisy targets get a smoother fit.
    scales_decay_by_error: bool = False
