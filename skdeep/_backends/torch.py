"""The reference backend on a torch device, with fused torch operations."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
lazy import array_api_compat.torch
lazy import torch

from skdeep._backends.devices import get_torch_device
from skdeep._backends.reference import (
    ADAM_DECAYS,
    ADAM_EPSILON,
    Array,
    Backend,
    LayerStatistics,
)
from skdeep._extras import require_extra
from skdeep._typing import Matrix

_MAX_CHUNK_SIZE = 2**22  # hidden field entries in one chunk of flips


def _as_tensor(values: Array) -> Any:
    """For type checking only: `torch.as_tensor` would move to the default device."""
    return values


class TorchBackend(Backend):
    """Tensors on a GPU, or on torch's CPU device.

    At typical sizes kernel launches dominate GPU time, so these methods minimize them.
    Products are in place or have ``out``, which exempts them from `torch.autocast`.
    """

    _rng_attributes = ("_rng_options",)

    def __init__(self, device: str, dtype: DTypeLike = np.float32) -> None:
        self.device = get_torch_device(device)
        require_extra("torch", "array_api_compat.torch")
        self.xp, self.special = array_api_compat.torch, torch.special
        super().__init__(dtype)
        self._ones: dict[int, Array] = {}

    def _transfer(self, values: np.ndarray) -> Array:
        # torch shares memory only with writable arrays whose strides are not negative.
        if not values.flags.writeable or min(values.strides, default=0) < 0:
            values = values.copy()
        return torch.from_numpy(values).to(self.device, non_blocking=True)

    def asarray(self, values: ArrayLike) -> Array:
        return self._transfer(super().asarray(values))

    def as_operand(self, rows: Matrix) -> Array:
        return self.asarray(rows if isinstance(rows, np.ndarray) else rows.toarray())

    def as_indices(self, indices: np.ndarray) -> Array:
        return self._transfer(indices)

    def to_numpy(self, values: Array) -> np.ndarray:
        return torch.as_tensor(values, device="cpu").numpy()

    def copy(self, values: Array) -> Array:
        return torch.clone(values)

    def cast(self, values: Array) -> Array:
        return _as_tensor(values).to(self.dtype, copy=True)

    def _allocate(self, *shape: int) -> Any:
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def _get_ones(self, count: int) -> Array:
        if count not in self._ones:
            self._ones[count] = self._allocate(count).fill_(1)
        return self._ones[count]

    def seed(self, *seed: int) -> None:
        state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        self._rng_options = {
            "generator": torch.Generator(self.device).manual_seed(int(state[0])),
            "dtype": self.dtype,
            "device": self.device,
        }

    def uniform(self, *shape: int) -> Array:
        return torch.rand(shape, **self._rng_options)

    def normal(self, *shape: int) -> Array:
        return torch.randn(shape, **self._rng_options)

    def bernoulli(self, probabilities: Array) -> Array:
        if self.use_common_random_numbers:
            return super().bernoulli(probabilities)
        return torch.rand(probabilities.shape, **self._rng_options).lt_(probabilities)

    def affine(self, left: Array, right: Array, bias: Array | None = None) -> Array:
        out = self._allocate(len(left), right.shape[1])
        if bias is None:
            return torch.mm(left, right, out=out)
        return torch.addmm(bias, left, right, out=out)

    def add_product(self, total: Array, left: Array, right: Array) -> None:
        _as_tensor(total).addmm_(left, right)

    def logistic(self, field: Array) -> Array:
        return torch.sigmoid_(field)

    def compute_logits(self, probabilities: Array, margin: float) -> Array:
        return torch.logit(probabilities, margin)

    def log_sum_exp(self, values: Array) -> Array:
        return torch.logsumexp(values, 1).double()

    def interpolate_rows(
        self, values: Array, weight: float, table: Array, indices: Array
    ) -> Array:
        return torch.lerp(table[indices], values, weight)

    def softplus_sum(self, field: Array) -> Array:
        # Above the threshold, softplus(field) equals field even in float64.
        return self.sum_rows(torch.nn.functional.softplus(field, threshold=40))

    def compute_flip_log_ratios(
        self, visible: Array, field: Array, weights: Array, bias: Array
    ) -> Array:
        deltas = 1 - 2 * visible
        width = max(_MAX_CHUNK_SIZE // max(torch.numel(field), 1), 1)
        chunks = torch.split(deltas, width, dim=1), torch.split(weights, width)
        flipped = [
            self.softplus_sum(torch.addcmul(field[:, None], signs[..., None], rows))
            for signs, rows in zip(*chunks, strict=True)
        ]
        log_ratios = torch.cat(flipped, dim=1) - self.softplus_sum(field)[:, None]
        return log_ratios + deltas * bias

    def orthonormalize(self, rows: Array) -> Array:
        with torch.autocast(_as_tensor(rows).device.type, enabled=False):
            return super().orthonormalize(rows)

    def update_moving_average(
        self, means: Array, rows: Array, rate: float, row_weights: Array | None = None
    ) -> None:
        total, step = _as_tensor(means), rate / len(rows)
        if row_weights is None:
            total.addmv_(rows.T, self._get_ones(len(rows)), beta=1 - rate, alpha=step)
        else:
            total.addmv_((rows - means).T, row_weights, alpha=step)

    def _center_states(self, layer: LayerStatistics) -> Array:
        states = torch.cat([layer.data, layer.model]).sub_(layer.offsets)
        if len(basis := layer.preconditioner):
            states.addmm_(self.affine(states, basis.T), basis, alpha=-1)
        return states

    def add_centered_gradient(
        self,
        weights: Array,
        below: LayerStatistics,
        above: LayerStatistics,
        rate: float,
        row_weights: Array | None = None,
    ) -> None:
        signed = self._get_state_weights(below, row_weights)
        lower = self._center_states(below)
        upper = _as_tensor(self._center_states(above)).mul_(signed[:, None])
        _as_tensor(weights).addmm_(lower.T, upper, alpha=rate)
        # The offset correction is linear in the states, so it joins the bias gradient.
        # The weights of the states are already in `upper`.
        terms = self._allocate(len(signed))
        for layer, states, factors, other, other_states in [
            (below, lower, signed, above, upper),
            (above, upper, self._get_ones(len(signed)), below, lower),
        ]:
            operands = factors, other_states, other.offsets
            torch.addmv(*operands, beta=layer.bias_rate, alpha=-rate, out=terms)
            _as_tensor(layer.bias).addmv_(states.T, terms)

    def add_adam_step(
        self, values: Array, gradient: Array, moments: Array, rate: float, decay: float
    ) -> None:
        first, second = torch.unbind(moments)
        first.lerp_(gradient, 1 - ADAM_DECAYS[0])
        second.lerp_(gradient * gradient, 1 - ADAM_DECAYS[1])
        denominator = second.sqrt().add_(ADAM_EPSILON)
        _as_tensor(values).mul_(decay).addcdiv_(first, denominator, value=-rate)
