"""Matrix products and the centered gradient, against the reference backend."""

from copy import copy

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

from skdeep._backends import LayerStatistics, make_backend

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

# The sizes cross the boundaries of tasks, masks, registers and vector blocks.
shapes = st.tuples(
    sizes_near(5, 32, 320), sizes_near(16, 64, 128), sizes_near(8, 16, 32, 64, 128)
)
densities = st.sampled_from([0.0, 0.02, 0.5, 1.0])


@settings(deterministic, max_examples=80)
@given(shapes, layouts, layouts, densities, st.sampled_from([0, 1, 2, None]), seeds)
@example((513, 200, 300), "C", "F", 0.3, 2, 0)
@example((20, 200, 300), "F", "C", 0.3, 0, 0)
def test_affine(backend, shape, left_layout, right_layout, density, bias_kind, seed):
    rng, (n, k, m) = np.random.default_rng(seed), shape
    left, right = make_normal(rng, n, k, density=density), make_normal(rng, k, m)
    bias = []
    if bias_kind is not None:
        bias = [make_normal(rng, *[(m,), (1, m), (n, m)][bias_kind])]
    inputs = [
        make_array(backend, left, left_layout),
        make_array(backend, right, right_layout),
        *(make_array(backend, values, right_layout) for values in bias),
    ]
    result = backend.affine(*inputs)
    assert result.dtype == backend.dtype
    assert_close(backend, result, REFERENCE.affine(left, right, *bias), k**0.5)
    for actual, original in zip(inputs, [left, right, *bias], strict=True):
        assert_close(backend, actual, original, 0)


@settings(deterministic, max_examples=50)
@given(shapes, layouts, layouts, densities, seeds)
@example((513, 200, 300), "F", "C", 0.3, 0)
def test_add_product(backend, shape, left_layout, right_layout, density, seed):
    rng, (n, k, m) = np.random.default_rng(seed), shape
    left, right = make_normal(rng, n, k, density=density), make_normal(rng, k, m)
    expected = make_normal(rng, n, m)
    total = make_array(backend, expected)
    device_left = make_array(backend, left, left_layout)
    backend.add_product(total, device_left, make_array(backend, right, right_layout))
    REFERENCE.add_product(expected, left, right)
    assert_close(backend, total, expected, k**0.5)


@deterministic
@given(shapes, layouts, layouts, st.sampled_from([0.3, 0.9]), seeds)
@example((321, 130, 70), "C", "C", 0.5, 0)
def test_affine_of_bits(backend, shape, left_layout, right_layout, density, seed):
    rng, (n, k, m) = np.random.default_rng(seed), shape
    left, right = 1.0 * (rng.random((n, k)) < density), make_normal(rng, k, m)
    operands = (
        make_array(backend, left, left_layout),
        make_array(backend, right, right_layout),
    )
    with backend.allow_reordering():
        result = backend.affine(*operands)
    assert_close(backend, result, left @ right, k**0.5)


@pytest.mark.parametrize(("n", "k", "m"), [(0, 3, 4), (3, 0, 4)])
def test_empty_products(backend, n, k, m):
    bias = np.arange(m) + 0.25
    operands = map(backend.asarray, [np.ones((n, k)), np.ones((k, m)), bias])
    assert_close(backend, backend.affine(*operands), np.tile(bias, (n, 1)))


def test_sparse_rows(backend):
    rng = np.random.default_rng(0)
    left, right = make_normal(rng, 9, 70, density=0.1), make_normal(rng, 70, 5)
    rows = backend.as_operand(sparse.csr_array(left, dtype=backend.numpy_dtype))
    result = backend.affine(rows, backend.asarray(right), backend.zeros(5) + 1)
    assert_close(backend, result, left @ right + 1)


@pytest.mark.parametrize("layout", ["C", "F"])
def test_nan_in_left_operand_affects_only_its_row(backend, layout):
    left = np.ones((3, 70))
    left[1, 65] = np.nan
    right = np.ones((70, 5))
    result = backend.affine(make_array(backend, left, layout), backend.asarray(right))
    assert_close(backend, result, left @ right)


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("density", [0.4, 1])
def test_row_result_is_independent_of_batch(density, is_binary):
    backend, rng = make_backend("cpu"), np.random.default_rng(0)
    left = backend.asarray(make_normal(rng, 300, 150, density=density))
    left = backend.cast(left > 0) if is_binary else left
    right = backend.asarray(make_normal(rng, 150, 200))
    batched = backend.affine(left, right)
    for rows in (slice(7, 8), slice(280, 300)):
        np.testing.assert_array_equal(backend.affine(left[rows], right), batched[rows])


@pytest.mark.parametrize(
    "shapes",
    [[(2, 3), (4, 5), (5,)], [(2, 3), (3, 5), (4,)], [(2, 3), (3, 5), (3, 5)]],
)
def test_affine_rejects_incompatible_shapes(shapes):
    backend = make_backend("cpu")
    with pytest.raises(ValueError, match="Incompatible shapes"):
        backend.affine(*(backend.zeros(*shape) for shape in shapes))


def make_layer(rng, row_count, chain_count, size, rank, bias_rate):
    directions = np.linalg.qr(make_normal(rng, size, min(rank, size)))[0].T
    # A direction with low variance has a zero row, at any index.
    strengths = rng.choice([0, 0.5, 0.9], (len(directions), 1))
    return LayerStatistics(
        rng.random((row_count, size)),
        (rng.random((chain_count, size)) < 0.3).astype(float),
        rng.random(size),
        strengths * directions,
        make_normal(rng, size),
        bias_rate,
    )


@deterministic
@given(
    st.tuples(sizes_near(3, 32), sizes_near(3, 32)),
    st.tuples(sizes_near(24, 256), sizes_near(16, 128)),
    st.tuples(st.sampled_from([0, 1, 8]), st.sampled_from([0, 1, 8])),
    seeds,
)
def test_add_centered_gradient(backend, counts, sizes, rank, seed):
    rng = np.random.default_rng(seed)
    layers = [
        make_layer(rng, *counts, *options)
        for options in zip(sizes, rank, (0.3, 0.2), strict=True)
    ]
    expected = make_normal(rng, *sizes)
    weights = make_array(backend, expected)
    inputs = [
        LayerStatistics(*(make_array(backend, a) for a in layer[:-1]), layer.bias_rate)
        for layer in layers
    ]
    backend.add_centered_gradient(weights, *inputs, 0.1)
    REFERENCE.add_centered_gradient(expected, *layers, 0.1)
    assert_close(backend, weights, expected)
    for updated, layer in zip(inputs, layers, strict=True):
        for actual, values in zip(updated[:-1], layer[:-1], strict=True):
            assert_close(backend, actual, values, max(sizes) ** 0.5)


@deterministic
@given(
    st.tuples(sizes_near(3, 32, 256), sizes_near(64, 256), sizes_near(16, 128, 256)),
    layouts,
    seeds,
)
def test_fused_activations_match_separate_operations(backend, shape, layout, seed):
    backend, rng, (n, k, m) = copy(backend), np.random.default_rng(seed), shape
    values = (
        make_normal(rng, n, k, density=0.1),
        make_normal(rng, k, m),
        make_normal(rng, m),
    )
    operands = [make_array(backend, array, layout) for array in values]
    backend.seed(seed)
    means, samples = backend.compute_activations(*operands, True)
    assert_close(backend, means, REFERENCE.logistic(REFERENCE.affine(*values)), k**0.5)
    backend.seed(seed)
    assert_close(backend, samples, backend.to_numpy(backend.bernoulli(means)), 0)
    (unsampled_means,) = backend.compute_activations(*operands, False)
    assert_close(backend, unsampled_means, backend.to_numpy(means), 0)
