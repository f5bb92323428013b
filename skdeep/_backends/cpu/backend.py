"""Validate the operands of expensive operations, and dispatch them to the kernels."""

import threading
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from skdeep._backends.cpu.gemm.driver import IDENTITY, LOGISTIC, compile_gemm
from skdeep._backends.cpu.gemm.gradient import factor_gradient
from skdeep._backends.cpu.gemm.panels import SCRATCH_ROWS
from skdeep._backends.cpu.jit.compiler import Kernel
from skdeep._backends.cpu.jit.target import BLOCK_BYTES, MAX_INT8
from skdeep._backends.cpu.kernels import elementwise, flips, random, rowwise, updates
from skdeep._backends.cpu.kernels.groups import normalize_groups, sample_groups
from skdeep._backends.cpu.thread_pool import pool
from skdeep._backends.memory import allocate_aligned
from skdeep._backends.reference import (
    ABSENT,
    Arithmetic,
    Array,
    Backend,
    LayerStatistics,
    UnitGroups,
)

# The unit of cost is the time of one multiply-add in a dense matrix product.
_MIN_PARALLEL_COST, _COST_PER_ENTRY = 300_000, 20
_MIN_HASHED_SIZE, _MIN_QUANTIZED_SIZE, _MIN_ALIGNED_SIZE = 2**11, 2**13, 2**14
_MAX_LOG_RATIO = 400  # nearer the float64 limits, the reference sums logarithms instead
_COMPILED_DTYPES = tuple(map(np.dtype, (np.float64, np.float32, np.uint8, bool)))
_KEY_INCREMENT = 0x1E3779B97F4A7C15  # odd, so the keys have period 2**63
_thread_local = threading.local()


def _get_workspace(dtype: np.dtype) -> Array:
    """Return the calling thread's scratch matrices, one for each worker."""
    workspaces = vars(_thread_local)
    if dtype.char not in workspaces:
        length = BLOCK_BYTES // dtype.itemsize
        shape = pool.get_max_thread_count(), SCRATCH_ROWS, length
        workspaces[dtype.char] = allocate_aligned(shape, dtype)
    return workspaces[dtype.char]


def _make_shape_error(**operands: Array) -> ValueError:
    shapes = ", ".join(f"{name} {array.shape}" for name, array in operands.items())
    return ValueError(f"Incompatible shapes: {shapes}.")


def _make_group_error(groups: UnitGroups, **operands: Array) -> ValueError:
    layout = f"There are {len(groups.is_ordered)} groups of {groups.edges[-1]} units."
    return ValueError(f"{_make_shape_error(**operands)} {layout}")


class CpuBackend(Backend):
    """The numba backend. Its kernels do not check bounds, so methods check shapes."""

    _rng_attributes = ("_generator", "_key")

    @cached_property
    def _thread_count(self) -> int:
        return pool.get_thread_count()

    @cached_property
    def _gemm(self) -> tuple[Kernel, Array]:
        return compile_gemm(self.numpy_dtype), _get_workspace(self.numpy_dtype)

    @cached_property
    def _factor_buffers(self) -> dict[tuple[int, int], tuple[Array, ...]]:
        return {}

    def _get_queue(self, cost: int) -> pool.WorkQueue:
        if cost > _MIN_PARALLEL_COST and self._thread_count > 1:
            return pool.wake_workers(self._thread_count)
        return pool.SERIAL_QUEUE

    def _get_queue_for(self, array: Array) -> pool.WorkQueue:
        return self._get_queue(_COST_PER_ENTRY * array.size)

    def copy_to_device(self, values: ArrayLike) -> Array:
        values = np.asarray(values)
        if values.size < _MIN_ALIGNED_SIZE:
            return values.astype(self.dtype, "C")
        copy = allocate_aligned(values.shape, self.numpy_dtype)
        copy[...] = values
        return copy

    def transpose(self, values: Array) -> Array:
        return self.copy_to_device(values.T)

    def rescale(
        self,
        table: np.ndarray,
        indices: np.ndarray | slice,
        offset: np.ndarray,
        scale: np.ndarray,
        bounds: tuple[float, float],
    ) -> Array:
        if not offset.shape == scale.shape == table.shape[1:]:
            raise _make_shape_error(table=table, offset=offset, scale=scale)
        table, is_compiled = np.asarray(table), table.dtype in _COMPILED_DTYPES
        if isinstance(indices, slice) or not (is_compiled and table.flags.c_contiguous):
            table = np.ascontiguousarray(table[indices], None if is_compiled else float)
            indices = np.arange(len(table))
        out = np.empty((len(indices), len(scale)), self.dtype)
        arguments = table, indices, offset, scale, bounds
        elementwise.rescale_rows(self._get_queue_for(out), out, *arguments)
        return out

    def seed(self, *seed: int) -> None:
        super().seed(*seed)
        self._key = int(self._generator.integers(2**63))

    def _advance_key(self) -> int:
        self._key = (self._key + _KEY_INCREMENT) % 2**63
        return self._key

    def bernoulli(self, probabilities: Array) -> Array:
        if self.use_common_random_numbers:
            return super().bernoulli(probabilities)
        out, key = np.empty(probabilities.shape, self.dtype), self._advance_key()
        queue = self._get_queue_for(out)
        random.sample_bernoulli(queue, out.ravel(), probabilities.ravel(), key)
        return out

    def sample_binomial(self, probabilities: Array, trial_count: int) -> Array:
        if self.use_common_random_numbers:
            return super().sample_binomial(probabilities, trial_count)
        out, key = np.empty(probabilities.shape, self.dtype), self._advance_key()
        queue, means = self._get_queue_for(out), self.asarray(probabilities).ravel()
        scratch = np.empty((len(queue), 3, random.BINOMIAL_CHUNK_SIZE), self.dtype)
        random.sample_binomial(queue, out.ravel(), means, trial_count, key, scratch)
        return out

    def sample_normal(self, *shape: int) -> Array:
        is_faster = prod(shape) >= _MIN_HASHED_SIZE and self.dtype is np.float32
        if self.use_common_random_numbers or not is_faster:
            return super().sample_normal(*shape)
        out = np.empty(shape, self.dtype)
        random.sample_normal(self._get_queue_for(out), out.ravel(), self._advance_key())
        return out

    def _should_quantize(self, weights: Array) -> bool:
        if self.arithmetic is not Arithmetic.QUANTIZED:
            return False
        return weights.size >= _MIN_QUANTIZED_SIZE and weights.itemsize == 4

    def _run_gemm(
        self,
        left: Array,
        right: Array,
        bias: Array,
        out: Array,
        epilogue: int = IDENTITY,
        quantization: tuple[int, float] | None = None,
    ) -> None:
        """Run `compile_gemm`'s kernel; ``quantization`` is its depth and scale."""
        (row_count, depth), (bias_height, width) = left.shape, bias.shape
        if right.shape != (depth, width) or bias_height not in (1, row_count):
            raise _make_shape_error(left=left, right=right, bias=bias)
        if cost := row_count * depth * width:
            kernel, workspace = self._gemm
            is_left_transposed, is_right_transposed = left.flags.fnc, right.flags.fnc
            if quantization is None:
                quantization = depth if self._should_quantize(right) else 0, 0.0
            quantized_depth, scale = quantization
            kernel(
                self._get_queue(cost),
                workspace,
                left.T if is_left_transposed else np.ascontiguousarray(left),
                is_left_transposed,
                right.T if is_right_transposed else np.ascontiguousarray(right),
                is_right_transposed,
                bias,
                out,
                epilogue,
                self.arithmetic is not Arithmetic.ROW_INDEPENDENT,
                quantized_depth,
                scale if self.dtype is np.float32 else None,
            )

    def _multiply(self, left: Array, right: Array, bias: Array, epilogue: int) -> Array:
        """Return a new GEMM output, in which any samples follow the means."""
        out = np.empty(((1 + (epilogue >= 0)) * len(left), right.shape[1]), self.dtype)
        bias = np.ascontiguousarray(bias if bias.ndim == 2 else bias[None], self.dtype)
        self._run_gemm(left, right, bias, out, epilogue)
        return out

    def affine(self, left: Array, right: Array, bias: Array | None = None) -> Array:
        if not (isinstance(left, np.ndarray) and len(right)):
            return super().affine(left, right, bias)
        bias = self.zeros(right.shape[1]) if bias is None else bias
        return self._multiply(left, right, bias, IDENTITY)

    def compute_activations(
        self, left: Array, right: Array, bias: Array, should_sample: bool
    ) -> list[Array]:
        is_supported = isinstance(left, np.ndarray) and len(right)
        if self.use_common_random_numbers or not is_supported:
            return super().compute_activations(left, right, bias, should_sample)
        if not should_sample:
            return [self._multiply(left, right, bias, LOGISTIC)]
        out = self._multiply(left, right, bias, self._advance_key())
        return [out[: len(left)], out[len(left) :]]

    def add_product(self, total: Array, left: Array, right: Array) -> None:
        if len(total) != len(left):
            raise _make_shape_error(total=total, left=left)
        self._run_gemm(left, right, total, total)

    def logistic(self, field: Array) -> Array:
        elementwise.apply_logistic(self._get_queue_for(field), flat := field.ravel())
        return flat.reshape(field.shape)

    def dot_rows(self, left: Array, right: Array) -> Array:
        if right.shape not in (left.shape, (1, left.shape[1])):
            raise _make_shape_error(left=left, right=right)
        out = np.empty(len(left))
        rowwise.dot_rows(self.asarray(left), self.asarray(right), out)
        return out

    def log_sum_exp(self, values: Array) -> Array:
        out = np.empty(len(values))
        rowwise.compute_log_sum_exp(self.asarray(values), out)
        return out

    def softplus_sum(self, field: Array) -> Array:
        out = np.empty(len(field))
        rowwise.sum_softplus(self._get_queue_for(field), self.asarray(field), out)
        return out

    def compute_flip_log_ratios(
        self, visible: Array, field: Array, weights: Array, bias: Array
    ) -> Array:
        arrays = [np.ascontiguousarray(a, np.float64) for a in (visible, weights, bias)]
        p0, p1 = self.logistic(np.array([-field, field], np.float64))
        out, queue = np.ones(visible.shape), self._get_queue(len(field) * weights.size)
        scratch = _get_workspace(out.dtype)
        flips.compute_flip_ratios(queue, out, *arrays, p0, p1, scratch)
        with np.errstate(divide="ignore"):
            np.log(out, out=out)
        is_invalid = ~(np.maximum(out.max(axis=1), -out.min(axis=1)) < _MAX_LOG_RATIO)
        if is_invalid.any():
            rows = visible[is_invalid], field[is_invalid]
            out[is_invalid] = super().compute_flip_log_ratios(*rows, weights, bias)
        return out

    def _normalize_groups(
        self, field: Array, groups: UnitGroups, log_normalizers: Array, uniforms: Array
    ) -> list[Array]:
        """Return the means and states. An empty argument disables its output."""
        is_sampling = len(uniforms) > 0
        if field.shape[1] != groups.edges[-1] or (
            is_sampling and uniforms.shape[1] != len(groups.is_ordered)
        ):
            raise _make_group_error(groups, field=field, uniforms=uniforms)
        means, queue = np.empty(field.shape, self.dtype), self._get_queue_for(field)
        states = np.empty((is_sampling * len(field), field.shape[1]), self.dtype)
        # The padding prevents false sharing between workers.
        scratch = np.empty((3 * len(queue), field.shape[1] + 32), self.dtype)
        field, uniforms = self.asarray(field), self.asarray(uniforms)
        normalize_groups(
            queue, means, field, groups[:], scratch, log_normalizers, states, uniforms
        )
        return [means, states]

    def compute_group_means(self, field: Array, groups: UnitGroups) -> Array:
        return self._normalize_groups(field, groups, np.empty(0), ABSENT)[0]

    def compute_group_log_normalizer(self, field: Array, groups: UnitGroups) -> Array:
        self._normalize_groups(field, groups, out := np.empty(len(field)), ABSENT)
        return out

    def sample_ramp_groups(
        self, field: Array, uniforms: Array, groups: UnitGroups
    ) -> list[Array]:
        return self._normalize_groups(field, groups, np.empty(0), uniforms)

    def sample_groups(self, means: Array, uniforms: Array, groups: UnitGroups) -> Array:
        expected_widths = groups.edges[-1], len(groups.edges) - 1
        if (means.shape[1], uniforms.shape[1]) != expected_widths:
            raise _make_group_error(groups, means=means, uniforms=uniforms)
        out = np.empty(means.shape, self.dtype)
        means, uniforms = self.asarray(means), self.asarray(uniforms)
        sample_groups(self._get_queue_for(out), out, means, uniforms, groups[:])
        return out

    def update_above_tolerance(
        self, values: Array, targets: Array, tolerance: float
    ) -> Array:
        queue, changes = self._get_queue_for(targets), targets.ravel()
        updates.update_above_tolerance(queue, changes, values.ravel(), float(tolerance))
        return changes.reshape(targets.shape)

    def orthonormalize(self, rows: Array) -> Array:
        updates.orthonormalize(rows, norms := self.zeros(len(rows)))
        return norms

    def update_moving_average(
        self, means: Array, rows: Array, rate: float, row_weights: Array | None = None
    ) -> None:
        weights = means[:0] if row_weights is None else row_weights
        queue, rows = self._get_queue_for(means), np.ascontiguousarray(rows)
        updates.update_moving_average(queue, means, rows, float(rate), weights)

    def _allocate_factor(self, row_count: int, width: int) -> Array:
        """Return a matrix that is followed by the padding of `factor_gradient`."""
        shape = row_count + -(-BLOCK_BYTES // width), width
        return allocate_aligned(shape, self.numpy_dtype, np.zeros)[:row_count]

    def add_centered_gradient(
        self,
        weights: Array,
        below: LayerStatistics,
        above: LayerStatistics,
        rate: float,
        row_weights: Array | None = None,
    ) -> None:
        signed, shape = self._get_state_weights(below, row_weights), weights.shape
        max_depth = len(signed) + 1 + len(below.preconditioner)
        # Reusing the buffers avoids the page faults of a new allocation in each step.
        factors = self._factor_buffers.get(shape)
        if factors is None or len(factors[0]) < max_depth:
            factors = self._factor_buffers[shape] = tuple(
                self._allocate_factor(max_depth, size) for size in shape
            )
        quantized_depth, scale, key = 0, 0.0, 0
        if self._should_quantize(weights):
            max_weight = 1 / min(len(below.data), len(below.model))
            if row_weights is not None:
                max_weight = float(abs(signed).max())
            quantized_depth, key = len(signed), self._advance_key()
            scale = rate * max_weight / MAX_INT8
        queue = self._get_queue(_COST_PER_ENTRY * len(signed) * sum(shape))
        layers = below[:4], above[:4], (below.bias, above.bias)
        rates = rate, float(below.bias_rate), float(above.bias_rate)
        depth = factor_gradient(
            queue, self._gemm[1], *layers, signed, rates, (scale, key), factors
        )
        left, right = factors[0][:depth].T, factors[1][:depth]
        quantization = quantized_depth, scale
        self._run_gemm(left, right, weights, weights, IDENTITY, quantization)

    def add_adam_step(
        self, values: Array, gradient: Array, moments: Array, rate: float, decay: float
    ) -> None:
        flat = values.ravel(), gradient.ravel(), moments.reshape(2, -1)
        updates.add_adam_step(self._get_queue_for(values), *flat, rate, decay)
