"""Counter-based random numbers, so that any thread can generate any range."""

import numpy as np
from scipy.special import ndtri

from skdeep._backends.cpu import simd
from skdeep._backends.cpu.jit.compiler import jit_inline, jit_subroutine
from skdeep._backends.cpu.kernels import tasks
from skdeep._backends.cpu.kernels.tasks import TASK_SIZE

BINOMIAL_CHUNK_SIZE = TASK_SIZE // 8  # so that its buffers stay in the L1 cache

# Normal quantiles at each float32 in [2**-25, 0.5] whose low bits are zero. These
# knots are denser near zero, which keeps the interpolation error below 1e-5.
_LOW_BITS, _FIRST_KNOT = 16, int(np.float32(2**-25).view(np.int32))
_KNOTS = np.arange(_FIRST_KNOT, np.float32(0.5).view(np.int32) + 1, 2**_LOW_BITS)
_QUANTILES = ndtri(_KNOTS.astype(np.int32).view(np.float32))


@jit_inline
def _truncate(x: np.uint64) -> np.uint32:
    return np.uint32(x & np.uint64(0xFFFFFFFF))


@jit_inline
def _mix_bits(x: np.uint32) -> np.uint32:
    """Apply MurmurHash3's 32-bit finalizer."""
    x = _truncate(np.uint64(x ^ (x >> np.uint32(16))) * np.uint64(0x85EBCA6B))
    x = _truncate(np.uint64(x ^ (x >> np.uint32(13))) * np.uint64(0xC2B2AE35))
    return np.uint32(x ^ (x >> np.uint32(16)))


@jit_inline
def hash_uniform(key: int, counter: int) -> np.float32:
    """Hash ``key`` and ``counter`` to a uniform sample in (0, 1)."""
    word = _truncate(np.uint64(key) + np.uint64(counter))
    word = _mix_bits(np.uint32(_mix_bits(word) ^ np.uint32(key >> 32)))
    mantissa = np.float32(np.int32(word >> np.uint32(9)))
    return mantissa * np.float32(2.0**-23) + np.float32(2.0**-24)


@jit_inline
def _sample_uniform_at(i: int, out: np.ndarray, key: int, counter: int) -> None:
    out[i] = hash_uniform(key, counter + i)


@jit_inline
def _sample_bernoulli_at(
    i: int, out: np.ndarray, means: np.ndarray, key: int, counter: int
) -> None:
    out[i] = 1 if hash_uniform(key, counter + i) < means[i] else 0


@jit_inline
def _fill_uniform(out: np.ndarray, key: int, counter: int) -> None:
    simd.interleaved_for(len(out), _sample_uniform_at, (out, key, counter))


@jit_inline
def fill_bernoulli(out: np.ndarray, means: np.ndarray, key: int, counter: int) -> None:
    """Sample with consecutive counters from ``counter``; ``out`` may be ``means``."""
    simd.interleaved_for(len(means), _sample_bernoulli_at, (out, means, key, counter))


@tasks.jit_over_entries
def sample_bernoulli(
    task_index: int, _: int, out: np.ndarray, means: np.ndarray, key: int
) -> None:
    span = tasks.get_task_slice(task_index)
    fill_bernoulli(out[span], means[span], key, task_index * TASK_SIZE)


@jit_subroutine
def _fill_binomial(
    counts: np.ndarray,
    means: np.ndarray,
    trial_count: int,
    key: int,
    counter: int,
    buffers: np.ndarray,
) -> None:
    """Sample fractions of successes by inverse CDF."""
    real, remainder, mass, odds = counts.dtype.type, buffers[0], buffers[1], buffers[2]
    # Counting the rarer outcome keeps the mass of a zero count from underflowing.
    for i in range(len(means)):
        minority = real(1) - means[i] if means[i] > real(0.5) else means[i]
        counts[i], odds[i] = real(1) - minority, minority / (real(1) - minority)
        mass[i] = real(1)
    _fill_uniform(remainder[: len(means)], key, counter)
    for _ in range(trial_count):
        for i in range(len(means)):
            mass[i] *= counts[i]
    for i in range(len(means)):
        counts[i] = real(0)
    for count in range(trial_count):
        factor = real((trial_count - count) / (count + 1))
        for i in range(len(means)):
            remainder[i] -= mass[i]
            is_higher = remainder[i] > real(0)
            counts[i] += real(1) if is_higher else real(0)
            # Zeroing the finished entries keeps their mass from becoming subnormal.
            mass[i] *= odds[i] * factor if is_higher else real(0)
    for i in range(len(means)):
        successes = real(trial_count) - counts[i] if means[i] > real(0.5) else counts[i]
        counts[i] = successes / real(trial_count)


@tasks.jit_over_entries
def sample_binomial(
    task_index: int,
    worker_index: int,
    out: np.ndarray,
    probabilities: np.ndarray,
    trial_count: int,
    key: int,
    scratch: np.ndarray,
) -> None:
    first, buffers = task_index * TASK_SIZE, scratch[worker_index]
    for start in range(first, min(first + TASK_SIZE, len(out)), BINOMIAL_CHUNK_SIZE):
        span = slice(start, start + BINOMIAL_CHUNK_SIZE)
        _fill_binomial(out[span], probabilities[span], trial_count, key, start, buffers)


@tasks.jit_over_entries
def sample_normal(task_index: int, _: int, out: np.ndarray, key: int) -> None:
    """Sample float32 standard normal values, whose magnitude is at most 5.3."""
    values, half = out[tasks.get_task_slice(task_index)], np.float32(0.5)
    _fill_uniform(values, key, task_index * TASK_SIZE)
    for i in range(len(values)):
        tail = np.float32(half - abs(values[i] - half))
        ulps = np.uint64(np.int64(tail.view(np.int32)) - _FIRST_KNOT)
        knot, offset = ulps >> np.uint64(_LOW_BITS), np.int64(ulps) % 2**_LOW_BITS
        low, high = _QUANTILES[knot], _QUANTILES[knot + np.uint64(1)]
        quantile = low + (high - low) * np.float32(offset) * np.float32(2.0**-_LOW_BITS)
        values[i] = np.copysign(quantile, values[i] - half)
