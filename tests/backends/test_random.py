"""Random samples are reproducible, correctly distributed and independent."""

import numpy as np
import pytest
from scipy import stats

from .operands import make_array

MAX_Z_SCORE = 5


def sample_bits(backend, probabilities):
    return backend.to_numpy(backend.bernoulli(backend.asarray(probabilities)))


def sample_signs(backend, *shape):
    return 2.0 * sample_bits(backend, np.full(shape, 0.5)) - 1


@pytest.mark.parametrize("probability", [0, 1e-4, 0.01, 0.3, 0.5, 0.999, 1])
def test_bernoulli_frequency(backend, probability):
    backend.seed(0)
    bits = sample_bits(backend, np.full((500, 1001), probability))
    assert bits.dtype == backend.numpy_dtype
    assert ((bits == 0) | (bits == 1)).all()
    assert stats.binomtest(np.count_nonzero(bits), bits.size, probability).pvalue > 1e-5


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_bernoulli_uses_elementwise_probabilities(backend, layout):
    backend.seed(0)
    expected = np.random.default_rng(0).integers(2, size=(33, 1025)).astype(float)
    inputs = make_array(backend, expected, layout)
    np.testing.assert_array_equal(backend.to_numpy(backend.bernoulli(inputs)), expected)
    np.testing.assert_array_equal(backend.to_numpy(inputs), expected)


@pytest.mark.parametrize("reseed", [False, True], ids=["calls", "adjacent seeds"])
def test_samples_are_uncorrelated_at_every_lag(backend, reseed):
    backend.seed(1)
    samples = []
    for index in range(8):
        if reseed:
            backend.seed(1, index)
        samples.append(sample_signs(backend, 2, 2**14).ravel())
    power = np.abs(np.fft.rfft2(samples)) ** 2
    scores = np.fft.irfft2(power).ravel()[1:] / np.sqrt(np.size(samples))
    # Half-period shifts count each pair twice, and the maximum is of 2**18 scores.
    assert np.abs(scores).max() < MAX_Z_SCORE + 1
    assert scores.std() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("axis", [0, 1], ids=["across calls", "within a call"])
def test_packed_bytes_are_uniform(backend, axis):
    backend.seed(2)
    bits = np.vstack([sample_signs(backend, 1, 1024) > 0 for _ in range(256)])
    counts = np.bincount(np.packbits(bits, axis=axis).ravel(), minlength=256)
    assert 1e-4 < stats.chisquare(counts).pvalue < 1 - 1e-4


@pytest.mark.parametrize(
    ("name", "distribution"),
    [("uniform", "uniform"), ("normal", "norm"), ("sample_normal", "norm")],
)
def test_continuous_distributions(backend, name, distribution):
    backend.seed(3)
    values = backend.to_numpy(getattr(backend, name)(100, 100))
    assert values.dtype == backend.numpy_dtype
    assert stats.kstest(values.ravel(), distribution).pvalue > 1e-4


def test_sample_normal_moments_and_tails(backend):
    backend.seed(4)
    values = backend.to_numpy(backend.sample_normal(2000, 1000)).astype(float)
    assert abs(values.mean()) < MAX_Z_SCORE / values.size**0.5
    assert abs(values.var() - 1) < MAX_Z_SCORE * (2 / values.size) ** 0.5
    for threshold in (1, 3, 4):
        count = np.count_nonzero(np.abs(values) > threshold)
        probability = 2 * stats.norm.sf(threshold)
        assert stats.binomtest(count, values.size, probability).pvalue > 1e-4


def test_seed_determines_sequence(backend):
    def sample_sequence(*seed):
        backend.seed(*seed)
        floats = [backend.uniform(1, 64), backend.normal(1, 64)]
        return np.vstack([sample_signs(backend, 1, 64), *map(backend.to_numpy, floats)])

    np.testing.assert_array_equal(sample_sequence(4, 5), sample_sequence(4, 5))
    assert (sample_sequence(4, 5) != sample_sequence(5, 4)).any(axis=1).all()
