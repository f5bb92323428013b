"""The constructor parameters that all models share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from skdeep._base.estimator import Estimator
from skdeep._training.config import Algorithm, Centering, Penalty, VisibleSampling
from skdeep._training.params import TRAINING_CONSTRAINTS
from skdeep._typing import Auto, PerLayer, Seed
from skdeep._validation import Constraints


@dataclass(kw_only=True, eq=False, repr=False)
class TrainableEstimator(Estimator):
    """Declares the training parameters. Each public class documents them."""

    learning_rate: PerLayer[float | Auto] = "auto"
    learning_rate_schedule: PerLayer[Literal["auto", "linear", "constant"]] = "auto"
    batch_size: PerLayer[int | Auto] = "auto"
    n_iter: PerLayer[int | Auto] = "auto"
    momentum: PerLayer[float] = 0.0
    alpha: PerLayer[float | Auto] = "auto"
    penalty: PerLayer[Penalty | Auto] = "auto"
    anneal_alpha: PerLayer[bool] = False
    average: PerLayer[float] = 0.0
    algorithm: PerLayer[Algorithm | Auto] = "auto"
    n_gibbs_steps: PerLayer[int | Auto] = "auto"
    n_chains: PerLayer[int | Auto] = "auto"
    n_temperatures: PerLayer[int] = 10
    sample_visible: PerLayer[VisibleSampling | Auto] = "auto"
    center: PerLayer[Centering] = True
    damping: PerLayer[float | Auto | None] = "auto"
    sparsity_target: PerLayer[float | Auto | None] = "auto"
    init_scale: PerLayer[float | Auto] = "auto"
    shuffle: PerLayer[bool] = True
    early_stopping: bool | Auto = "auto"
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    warm_start: bool = False
    input_range: Sequence[float] | Auto = "auto"
    device: str = "cpu"
    verbose: int = 0
    random_state: Seed = None

    _constraints: ClassVar[Constraints] = TRAINING_CONSTRAINTS

    def _check_incremental_params(self) -> None:
        for name in ("average", "anneal_alpha", "early_stopping"):
            value = getattr(self, name)
            if not isinstance(value, str) and np.any(value):
                raise ValueError(
                    f"{name}={value!r} requires all training to run in one call, so "
                    "partial_fit does not support it. Use fit, or restore the default."
                )
