"""Operations on unit groups, against enumeration and quadrature."""

from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.polynomial.legendre import leggauss
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from skdeep._backends import Backend, UnitGroups
from skdeep._backends.reference import MAX_QUANTILE, RAMP_SERIES_LIMIT

GROUP_SPECS = st.lists(
    st.tuples(st.integers(1, 40), st.booleans()), min_size=1, max_size=6
)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(GROUP_SPECS, st.sampled_from([0.1, 3.0, 300.0]))
def test_means_normalizers_and_states(backend, specs, scale):
    rng, (widths, are_ordered) = np.random.default_rng(0), zip(*specs, strict=True)
    groups = UnitGroups.from_ramps([[False] * n for n in widths], are_ordered)
    field = np.round(64 * scale * rng.standard_normal((7, sum(widths)))) / 64
    uniforms, means, states, log_z = rng.random((7, len(widths))), [], [], 0
    for logits, uniform, is_ordered in zip(
        np.split(field, groups.edges[1:-1], 1), uniforms.T, are_ordered, strict=True
    ):
        width = logits.shape[1]
        codes = np.tri(width + 1, width, -1) if is_ordered else np.eye(width)
        codes = codes[::-1] if is_ordered else codes
        mass = softmax(logits @ codes.T, axis=1)
        log_z += logsumexp(logits @ codes.T, axis=1)
        means.append(mass @ codes)
        states.append(codes[(mass.cumsum(axis=1) <= uniform[:, None]).sum(axis=1)])
    for subject in (backend, Backend(backend.numpy_dtype)):
        mean = subject.compute_group_means(subject.asarray(field), groups)
        assert_allclose(subject.to_numpy(mean), np.hstack(means), atol=1e-5)
        normalizer = subject.compute_group_log_normalizer(
            subject.asarray(field), groups
        )
        assert_allclose(subject.to_numpy(normalizer), log_z, rtol=1e-5, atol=1e-5)
        samples = subject.sample_groups(mean, subject.asarray(uniforms), groups)
        assert_array_equal(subject.to_numpy(samples), np.hstack(states))


def create_graded_rule():
    """Return Gauss-Legendre nodes and weights on [0, 1], dense at both ends."""
    half = np.append(0, 2.0 ** np.arange(-16, 0))
    edges, (nodes, weights) = np.union1d(half, 1 - half), leggauss(12)
    radii = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + radii * (nodes + 1)).ravel(), (radii * weights).ravel()


NODES, NODE_WEIGHTS = create_graded_rule()


def integrate_group(slopes, is_ramp, start=-1.0):
    """Return the log-mass and the mean of an ordered group's states above ``start``."""
    width, is_bordering = len(slopes), np.convolve(is_ramp, [1, 1]) > 0
    coordinates = [np.flatnonzero(~is_bordering & (np.arange(width + 1) > start))]
    weights = [np.ones(len(coordinates[0]))]
    for unit in np.flatnonzero(is_ramp):
        length = np.clip(unit + 1 - start, 0, 1)
        coordinates.append(unit + 1 - length * NODES)
        weights.append(length * NODE_WEIGHTS)
    states = np.clip(np.concatenate(coordinates)[:, None] - np.arange(width), 0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_masses = states @ slopes + np.log(np.concatenate(weights))
        log_mass = np.logaddexp.reduce(log_masses)
        return log_mass, np.exp(log_masses - log_mass) @ states


def check_ramp_groups(backend, ramps, field):
    """Compare ``backend`` and the reference backend with quadrature."""
    groups = UnitGroups.from_ramps(ramps, [True] * len(ramps))
    field = field.astype(backend.numpy_dtype).astype(float)
    uniforms = np.random.default_rng(1).random((len(field), len(ramps)), np.float32)
    uniforms[:2] = [[0], [MAX_QUANTILE]]
    is_single = backend.numpy_dtype == np.float32
    tolerance = 5e-5 if is_single else 1e-8
    log_z, expected_means = np.zeros(uniforms.shape), np.zeros(field.shape)
    slices = [slice(*ends) for ends in pairwise(groups.edges)]
    cases = list(product(range(len(field)), enumerate(slices)))
    for row, (group, units) in cases:
        log_z[row, group], expected_means[row, units] = integrate_group(
            field[row, units], ramps[group]
        )
    for subject in (backend, Backend(backend.numpy_dtype)):
        values = subject.asarray(field)
        means = subject.to_numpy(subject.compute_group_means(values, groups))
        assert_allclose(means, expected_means, atol=tolerance, rtol=0)
        assert means.min() >= 0
        normalizer = subject.to_numpy(
            subject.compute_group_log_normalizer(values, groups)
        )
        assert_allclose(
            normalizer, log_z.sum(axis=1), rtol=tolerance / 50, atol=tolerance
        )
        results = subject.sample_ramp_groups(values, subject.asarray(uniforms), groups)
        sampled_means, states = map(subject.to_numpy, results)
        assert_allclose(sampled_means, means, atol=1e-7)
        assert np.isin(states[:, ~groups.is_ramp], [0, 1]).all()
        for row, (group, units) in cases:
            state = states[row, units]
            coordinate = state.sum(dtype=float)
            assert_allclose(state, np.clip(coordinate - np.arange(len(state)), 0, 1))
            # The uniform lies between the survival function's limits at the sample.
            upper, lower = (
                integrate_group(field[row, units], ramps[group], coordinate + shift)[0]
                for shift in (-1e-6, 1e-6)
            )
            bounds = np.exp([lower, upper] - log_z[row, group])
            margin = tolerance + 1 - MAX_QUANTILE
            assert bounds[0] - margin <= uniforms[row, group] <= bounds[1] + margin


@pytest.mark.parametrize("sign", [-1, 1])
def test_ramps_match_quadrature_at_every_slope_magnitude(backend, sign):
    near_limit = RAMP_SERIES_LIMIT * np.array([1 - 1e-6, 1, 1 + 1e-6])
    slopes = sign * np.array([1, 3, 0, 1e-30, 1e-7, 1e-3, *near_limit, 45, 800, 1e4])
    ramps = [[True], [True, True], [False, True, False]]
    check_ramp_groups(backend, ramps, slopes[:, None] * [1, 1, -1, 0, 1, -1])


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.booleans(), min_size=1, max_size=10), min_size=1, max_size=3),
    st.sampled_from([1e-4, 0.25, 3.0, 60.0]),
)
@example([[True] * 10], 60.0)
def test_random_ramp_groups_match_quadrature(backend, ramps, scale):
    shape = 4, sum(map(len, ramps))
    check_ramp_groups(backend, ramps, np.random.default_rng(0).normal(0, scale, shape))


def test_ramp_sampler_draws_one_hot_groups(backend):
    groups = UnitGroups.from_ramps([[False] * 4, [True]], [False, True])
    logits, row_count = np.array([0.5, -200, -1, 1, 2]), 1000
    uniforms = np.linspace([0, 0], MAX_QUANTILE, row_count)
    for subject in (backend, Backend(backend.numpy_dtype)):
        field = subject.asarray(np.tile(logits, (row_count, 1)))
        results = subject.sample_ramp_groups(field, subject.asarray(uniforms), groups)
        states = subject.to_numpy(results[1])[:, :4]
        assert_array_equal(states, np.eye(4)[states.argmax(axis=1)])
        assert_allclose(states.mean(axis=0), softmax(logits[:4]), atol=2 / row_count)


def test_take_columns_preserves_order(backend):
    values, indices = np.arange(12.0).reshape(3, 4), np.array([3, 0, 3])
    actual = backend.take_columns(backend.asarray(values), indices)
    assert_array_equal(backend.to_numpy(actual), values[:, indices])


def test_common_random_numbers_give_equal_rows(backend, monkeypatch):
    monkeypatch.setattr(backend, "use_common_random_numbers", True)
    backend.seed(0)
    left, right = backend.zeros(5, 2), backend.zeros(2, 400)
    _, samples = backend.compute_activations(left, right, backend.zeros(400), True)
    bits = backend.to_numpy(samples)
    assert (bits == bits[0]).all()
    assert bits.mean() == pytest.approx(0.5, abs=0.1)
