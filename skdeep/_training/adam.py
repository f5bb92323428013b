"""The AdamW optimizer (Loshchilov and Hutter 2019)."""

from math import sqrt

from skdeep._backends import Array, Backend
from skdeep._backends.reference import ADAM_DECAYS
from skdeep._training.state import AdamState, map_arrays


def load_adam_state(
    backend: Backend, saved: AdamState | None, arrays: list[Array]
) -> AdamState:
    """Return ``saved`` on the device or, without it, a new state for ``arrays``."""
    return map_arrays(backend.copy_to_device, saved) or AdamState(
        [backend.zeros(2, *values.shape) for values in arrays]
    )


def take_adam_step(
    backend: Backend,
    state: AdamState,
    arrays: list[Array],
    gradients: list[Array],
    rate: float,
    alpha: float,
) -> None:
    """Update ``arrays`` and ``state`` in place. Only weight matrices decay."""
    state.update_count += 1
    first, second = (1 - decay**state.update_count for decay in ADAM_DECAYS)
    step_size = rate * sqrt(second) / first
    for values, gradient, moments in zip(arrays, gradients, state.moments, strict=True):
        decay_factor = 1 - rate * alpha if values.ndim == 2 else 1.0
        backend.add_adam_step(values, gradient, moments, step_size, decay_factor)
