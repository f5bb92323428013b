"""A stage's training parameters before "auto" is resolved, and their constraints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import inf
from typing import Any, Literal, Self

import numpy as np

from skdeep._backends.devices import DEVICE
from skdeep._training.config import Algorithm, Centering, Penalty, VisibleSampling
from skdeep._typing import Auto
from skdeep._validation import (
    AUTO,
    BOOLEAN,
    FRACTION,
    NONE,
    NONNEGATIVE_COUNT,
    POSITIVE_COUNT,
    POSITIVE_REAL,
    SEED,
    Constraint,
    Constraints,
    integer,
    is_sequence,
    one_of,
    real,
    sequence_of,
)
from skdeep.units._distributions import MAX_TRIAL_COUNT
from skdeep.units._registry import UNITS

DEFAULT_TOL = 0.03


def _is_range(value: object) -> bool:
    if not sequence_of(real(-inf, brackets="()")).accepts(value):
        return False
    bounds = np.asarray(value, float).tolist()
    return len(bounds) == 2 and 0 < bounds[1] - bounds[0] < inf


LAYER_SIZES = POSITIVE_COUNT | sequence_of(POSITIVE_COUNT)
_UNIT_TYPE = AUTO | Constraint(
    lambda name: (
        isinstance(name, str) and name in UNITS and UNITS[name].can_encode_columns
    ),
    "a unit type ('bernoulli', 'gaussian', 'categorical', 'ordinal' or 'numeric')",
)
VISIBLE_UNITS = _UNIT_TYPE | Constraint(
    lambda types: (
        isinstance(types, Mapping) and all(map(_UNIT_TYPE.accepts, types.values()))
    ),
    "a dict from columns to such types",
)

# A stack of RBMs may take one value of each of these for each layer.
_LAYER_CONSTRAINTS: Constraints = frozendict(
    learning_rate=POSITIVE_REAL | AUTO,
    learning_rate_schedule=one_of("auto", "linear", "constant"),
    batch_size=integer(1) | AUTO,
    n_iter=NONNEGATIVE_COUNT | AUTO,
    momentum=FRACTION,
    alpha=real(0) | AUTO,
    penalty=one_of("auto", "l1", "l2"),
    anneal_alpha=BOOLEAN,
    average=real(0, 1, "[]"),
    algorithm=one_of("auto", "jumps", "pcd", "cd", "pt"),
    n_gibbs_steps=POSITIVE_COUNT | AUTO,
    n_chains=POSITIVE_COUNT | AUTO,
    n_temperatures=integer(2, 1000),
    sample_visible=one_of("auto", "both", "chains", "none"),
    center=BOOLEAN | one_of("tanh"),
    damping=POSITIVE_REAL | AUTO | NONE,
    sparsity_target=real(0, 1, "()") | AUTO | NONE,
    init_scale=real(0) | AUTO,
    shuffle=BOOLEAN,
)
TRIAL_COUNT = integer(1, MAX_TRIAL_COUNT) | AUTO
TRAINING_CONSTRAINTS: Constraints = _LAYER_CONSTRAINTS | frozendict(
    early_stopping=BOOLEAN | AUTO,
    validation_fraction=real(0, 1, "()"),
    n_iter_no_change=POSITIVE_COUNT,
    warm_start=BOOLEAN,
    input_range=AUTO | Constraint(_is_range, "a pair (low, high) with low < high"),
    device=DEVICE,
    verbose=integer(0) | BOOLEAN,
    random_state=SEED,
)
STACK_CONSTRAINTS: Constraints = TRAINING_CONSTRAINTS | frozendict(
    (
        name,
        item | Constraint(sequence_of(item).accepts, "one such value for each layer"),
    )
    for name, item in _LAYER_CONSTRAINTS.items()
)


@dataclass(frozen=True, kw_only=True)
class TrainingParams:
    """The estimator's parameters as they apply to one stage."""

    learning_rate: float | Auto
    learning_rate_schedule: Literal["auto", "linear", "constant"]
    batch_size: int | Auto
    n_iter: int | Auto
    momentum: float
    alpha: float | Auto
    penalty: Penalty | Auto
    anneal_alpha: bool
    average: float
    algorithm: Algorithm | Auto
    n_gibbs_steps: int | Auto
    n_chains: int | Auto
    n_temperatures: int
    sample_visible: VisibleSampling | Auto
    center: Centering
    damping: float | Auto | None
    sparsity_target: float | Auto | None
    init_scale: float | Auto
    shuffle: bool
    early_stopping: bool | Auto
    n_iter_no_change: int
    tol: float = 0.0  # only generative models have it

    @property
    def allows_tolerance_stopping(self) -> bool:
        """Whether no parameter requires the run's length to be known in advance."""
        fixed = self.average or self.anneal_alpha or self.early_stopping != "auto"
        return self.n_iter == self.learning_rate_schedule == "auto" and not fixed

    @classmethod
    def from_estimator(
        cls, estimator: object, layer: int = 0, layer_count: int = 1
    ) -> Self:
        """Read the parameters, taking the item for ``layer`` from any sequence."""
        values: dict[str, Any] = {}
        for field in fields(cls):
            value: Any = getattr(estimator, field.name, field.default)
            if is_sequence(value):
                if len(value) != layer_count:
                    raise ValueError(
                        f"{field.name}={value!r} has {len(value)} values, but "
                        f"{type(estimator).__name__} trains {layer_count} layers."
                    )
                value = value[layer]
            values[field.name] = unwrap_scalar(value)
        return cls(**values)


def unwrap_scalar[Value](value: Value) -> Value:
    """Convert a NumPy scalar, which could overflow or promote float32 arrays."""
    return value.item() if isinstance(value, np.generic) else value


def to_size_list(sizes: int | Sequence[int]) -> list[int]:
    """Return a value of ``hidden_layer_sizes`` as a list."""
    return [int(size) for size in np.atleast_1d(sizes)]
