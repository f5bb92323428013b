"""Element-wise operations, reductions and updates, against reference and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logsumexp

from skdeep._backends import make_backend

from .operands import (
    REFERENCE,
    assert_close,
    deterministic,
    layouts,
    make_array,
    make_normal,
    seeds,
    sizes_near,
)

# The sizes fall on both sides of the task boundaries at 8192 and 16384 entries.
shapes = st.tuples(sizes_near(8, 16, 33), sizes_near(16, 1000, 1024))
scales = st.sampled_from([2.0**-10, 1.0, 8.0, 1024.0])
EXTREMES = np.array([0, 1e-30, 17, 39, 41, 88, 90, 699, 701, 750, 1e4, 1e30])


@deterministic
@given(shapes, st.sampled_from(["C", "F", "strided"]), scales, seeds)
def test_logistic(backend, shape, layout, scale, seed):
    field = scale * make_normal(np.random.default_rng(seed), *shape)
    inputs = make_array(backend, field, layout)
    assert_close(backend, backend.logistic(inputs), REFERENCE.logistic(field), 1e-10)


def test_logistic_of_extreme_fields(backend):
    field = np.concatenate([EXTREMES, -EXTREMES, [np.inf, -np.inf, np.nan]])[None]
    actual = backend.logistic(make_array(backend, field))
    assert_close(backend, actual, expit(field), 1e-10)
    np.testing.assert_allclose(REFERENCE.logistic(field), expit(field), atol=1e-300)


@deterministic
@given(shapes, layouts, scales, seeds)
def test_row_sums(backend, shape, layout, scale, seed):
    field = scale * make_normal(np.random.default_rng(seed), *shape)
    inputs = make_array(backend, field, layout)
    softplus, sums = backend.softplus_sum(inputs), backend.sum_rows(inputs)
    assert softplus.dtype == sums.dtype == backend.xp.float64
    assert_close(backend, softplus, REFERENCE.softplus_sum(field))
    assert_close(backend, sums, field.sum(axis=1), scale * shape[1])
    assert_close(backend, inputs, field, 0)


@deterministic
@given(shapes, layouts, scales, seeds)
def test_rowwise_operations(backend, shape, layout, scale, seed):
    rng = np.random.default_rng(seed)
    left, right = scale * make_normal(rng, *shape), make_normal(rng, *shape)
    inputs, device_right = (
        make_array(backend, array, layout) for array in (left, right)
    )
    assert_close(backend, backend.log_sum_exp(inputs), logsumexp(left, axis=1), scale)
    for row_count in (1, len(right)):
        expected = np.sum(left * right[:row_count], axis=1)
        dots = backend.dot_rows(inputs, device_right[:row_count])
        assert_close(backend, dots, expected, scale * shape[1])
    indices = rng.integers(len(right), size=len(left))
    result = backend.interpolate_rows(
        inputs, 0.25, device_right, backend.as_indices(indices)
    )
    assert_close(backend, result, (left + 3 * right[indices]) / 4, scale + 1)
    assert_close(backend, backend.transpose(inputs), left.T, 0)


def test_categorical_frequencies(backend):
    probabilities = np.array([0.5, 1e-300, 0.2, 0.3])
    backend.seed(0)
    logits = backend.asarray(np.tile(np.log(probabilities), (9000, 1)) + 90)
    frequencies = np.bincount(backend.to_numpy(backend.categorical(logits))) / 9000
    np.testing.assert_allclose(frequencies, probabilities, atol=0.02)


def test_fork_rng_restores_generator(backend):
    backend.seed(1)
    expected = [backend.to_numpy(backend.uniform(5)) for _ in range(2)]
    backend.seed(1)
    backend.uniform(5)
    with backend.fork_rng(2):
        backend.uniform(9)
    np.testing.assert_array_equal(backend.to_numpy(backend.uniform(5)), expected[1])


def test_softplus_of_extreme_fields(backend):
    field = np.concatenate([EXTREMES, -EXTREMES, [np.inf, -np.inf]])[:, None]
    # Thousands of factors of two would overflow a single product.
    field = np.tile(field, 3000)
    expected = np.logaddexp(0, field).sum(axis=1)
    assert_close(backend, backend.softplus_sum(backend.asarray(field)), expected, 3000)
    np.testing.assert_allclose(REFERENCE.softplus_sum(field), expected)
    assert np.isnan(float(backend.softplus_sum(backend.zeros(1, 3) + np.nan)[0]))


@deterministic
@given(
    st.tuples(sizes_near(8, 128), sizes_near(3, 128), sizes_near(8, 64)),
    layouts,
    scales,
    st.booleans(),
    seeds,
)
def test_flip_log_ratios(backend, shape, layout, scale, is_fractional, seed):
    rng, (row_count, visible_count, hidden_count) = np.random.default_rng(seed), shape
    levels = [0, 0.25, 0.5, 1] if is_fractional else [0.0, 1.0]
    operands = (
        rng.choice(levels, (row_count, visible_count)),
        scale * make_normal(rng, row_count, hidden_count),
        scale * make_normal(rng, visible_count, hidden_count),
        scale * make_normal(rng, visible_count),
    )
    inputs = [make_array(backend, operand, layout) for operand in operands]
    actual = backend.compute_flip_log_ratios(*inputs)
    expected = REFERENCE.compute_flip_log_ratios(*operands)
    assert_close(backend, actual, expected, (1 + scale) * hidden_count)


@deterministic
@given(shapes, st.sampled_from([0, 0.5]), seeds)
def test_update_above_tolerance(backend, shape, tolerance, seed):
    rng = np.random.default_rng(seed)
    # Quarters are exact, so some differences equal the tolerance.
    expected, targets = rng.integers(0, 5, (2, *shape)) / 4
    values = make_array(backend, expected)
    device_targets = make_array(backend, targets)
    changes = backend.update_above_tolerance(values, device_targets, tolerance)
    expected_changes = REFERENCE.update_above_tolerance(expected, targets, tolerance)
    assert_close(backend, changes, expected_changes)
    assert_close(backend, values, expected)


@deterministic
@given(shapes, st.sampled_from([0.01, 1.0]), st.booleans(), seeds)
def test_update_moving_average(backend, shape, rate, is_weighted, seed):
    rng = np.random.default_rng(seed)
    expected, rows = make_normal(rng, shape[1]), make_normal(rng, *shape)
    means = make_array(backend, expected)
    weights = [rng.integers(0, 8, len(rows)) / 4] if is_weighted else []
    device_weights = map(backend.asarray, weights)
    backend.update_moving_average(
        means, make_array(backend, rows), rate, *device_weights
    )
    REFERENCE.update_moving_average(expected, rows, rate, *weights)
    assert_close(backend, means, expected)


@deterministic
@given(shapes, st.sampled_from([0.0, 0.5, 1.0]), seeds)
def test_add_adam_step(backend, shape, density, seed):
    rng = np.random.default_rng(seed)
    expected, expected_moments = make_normal(rng, *shape), np.zeros((2, *shape))
    values, moments = (
        make_array(backend, expected),
        make_array(backend, expected_moments),
    )
    for _ in range(2):
        gradient = make_normal(rng, *shape, density=density)
        backend.add_adam_step(
            values, make_array(backend, gradient), moments, 0.01, 0.99
        )
        REFERENCE.add_adam_step(expected, gradient, expected_moments, 0.01, 0.99)
    # The kernel's subnormal guard moves weights with zero gradient by about 1e-12.
    scale = max(1, 1e-11 / np.finfo(backend.numpy_dtype).eps)
    assert_close(backend, values, expected, scale)
    assert_close(backend, moments, expected_moments)


@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda a: a.T, id="column-major"),
        pytest.param(lambda a: a[::-1, ::2], id="reversed"),
        pytest.param(lambda a: a[::-1][:1], id="one reversed row"),
        pytest.param(lambda a: np.broadcast_to(a, a.shape), id="read-only"),
        pytest.param(lambda a: a > 5, id="boolean"),
    ],
)
def test_device_round_trip_preserves_values(backend, view):
    values = view(np.arange(12, dtype=backend.numpy_dtype).reshape(3, 4))
    inputs = backend.as_operand(values)
    assert inputs.dtype == backend.dtype
    for duplicate in (backend.copy(inputs), backend.copy_to_device(values)):
        duplicate += 1
        np.testing.assert_array_equal(backend.to_numpy(duplicate), values + 1)
    np.testing.assert_array_equal(backend.to_numpy(inputs), values)
    selected = inputs[backend.as_indices(np.array([0, 0]))]
    np.testing.assert_array_equal(backend.to_numpy(selected), values[[0, 0]])


@settings(deterministic, max_examples=60)
@given(
    st.tuples(sizes_near(3, 300), sizes_near(16, 500)),
    st.sampled_from(["?", "u1", "i8", "f2", "f4", "f8", ">f4"]),
    st.sampled_from("CF"),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_rescale(backend, shape, dtype, order, is_scaled, is_gathered, seed):
    rng = np.random.default_rng(seed)
    table = np.asarray(rng.integers(9, size=shape) / 2, dtype, order=order)
    if table.dtype.kind == "f":
        table[0, 0], table[-1, -1] = np.inf, np.nan
    offset = rng.random(shape[1]) * is_scaled
    scale = 1 + rng.random(shape[1]) * is_scaled
    indices = rng.integers(shape[0], size=shape[0]) if is_gathered else slice(1, None)
    expected = ((table[indices].astype(float) - offset) / scale).clip(0, 3)
    result = backend.rescale(table, indices, offset, scale, (0.0, 3.0))
    assert_close(backend, result, expected)


@pytest.mark.parametrize("level", [0, 0.01])
@pytest.mark.parametrize(("size", "count"), [(10.05, 74), (9.3, 80), (248, 3)])
def test_flip_log_ratios_with_intermediate_underflow(size, count, level):
    weights = np.repeat([[-size, size]], count, axis=1).astype(float)
    operands = np.full((1, 1), level), weights * 0 + size + 30, weights, np.zeros(1)
    log_ratios = make_backend("cpu", np.float64).compute_flip_log_ratios(*operands)
    np.testing.assert_allclose(log_ratios, 0, atol=1e-9)


def test_rescale_reads_nonzero_boolean_as_one(backend):
    table = np.array([[0, 1, 255]], np.uint8).view(bool)
    result = backend.rescale(table, slice(None), np.zeros(3), np.ones(3), (0.0, 9.0))
    assert_close(backend, result, np.array([[0, 1, 1]]))
