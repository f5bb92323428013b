"""Quantized products meet their error bounds, and the gradient is unbiased."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from skdeep import BernoulliRBM, likelihood
from skdeep._backends import LayerStatistics, make_backend
from skdeep._backends.reference import MAX_QUANTIZATION_STEP

from .operands import (
    REFERENCE,
    assert_close,
    deterministic,
    layouts,
    make_array,
    seeds,
    sizes_near,
)

shapes = st.tuples(sizes_near(20, 320), sizes_near(192, 260), sizes_near(192, 208, 256))


@pytest.fixture(scope="module")
def quantized():
    backend = make_backend("cpu")
    backend.seed(0)
    with backend.allow_quantization():
        yield backend


@deterministic
@given(
    shapes, layouts, layouts, st.booleans(), st.sampled_from([1e-20, 1, 1e20]), seeds
)
def test_error_is_small_relative_to_column_scale(
    quantized, shape, left_layout, right_layout, is_binary, size, seed
):
    rng, (n, k, m) = np.random.default_rng(seed), shape
    left = rng.random((n, k)).round(0 if is_binary else 7)
    sizes = size * 10 ** rng.uniform(-4, 4, m)
    right = rng.standard_normal((k, m)) * sizes
    inputs = (
        make_array(quantized, left, left_layout),
        make_array(quantized, right, right_layout),
    )
    errors = (quantized.affine(*inputs) - left @ right) / sizes
    row_norms = np.linalg.norm(left, axis=1, keepdims=True) + 1e-9
    assert np.std(errors / row_norms) < (0.002 if is_binary else 0.01)
    assert np.abs(errors / row_norms).max() < (0.015 if is_binary else 0.06)


@pytest.mark.parametrize("decimals", [0, 7], ids=["bits", "probabilities"])
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("outlier", [1, 4, 16, -100, 1e6])
def test_large_weight_does_not_coarsen_the_others(quantized, decimals, layout, outlier):
    rng = np.random.default_rng(0)
    left = rng.random((100, 128)).round(decimals)
    right = rng.normal(0, 0.1, (128, 150))
    left[:, 3], right[3] = 0, outlier
    operands = quantized.asarray(left), make_array(quantized, right, layout)
    errors = quantized.affine(*operands) - left @ right
    # Each rounding error is uniform within half of a step.
    assert (
        1e-4 < errors.std() < MAX_QUANTIZATION_STEP * (left.sum(1).mean() / 12) ** 0.5
    )


def build_rbm_with_constant_pixel(outlier, dtype):
    weights = np.random.default_rng(0).normal(0, 0.1, (600, 14))
    model = BernoulliRBM(600, random_state=0)
    model.components_, model.intercept_hidden_ = weights.astype(dtype), np.zeros(600)
    model.intercept_visible_ = -weights.sum(axis=0) / 2
    model.components_[:, 0] = model.intercept_visible_[0] = outlier
    return model


@pytest.mark.parametrize(
    ("outlier", "dtype"), [(-7, np.float32), (-100, np.float32), (-1000, np.float64)]
)
def test_large_weights_do_not_bias_log_z(outlier, dtype, monkeypatch):
    model, dtypes = build_rbm_with_constant_pixel(outlier, dtype), []
    run_forward_ais = likelihood.run_forward_ais

    def record_dtype(mixture, *arguments):
        dtypes.append(mixture.machine.backend.numpy_dtype)
        return run_forward_ais(mixture, *arguments)

    monkeypatch.setattr(likelihood, "run_forward_ais", record_dtype)
    exact = likelihood.log_partition(model, method="exact").log_z
    estimate = likelihood.log_partition(
        model, method="ais", n_steps=400, reverse=False, random_state=0
    )
    assert abs(estimate.log_z - exact) < 3 * estimate.standard_error < 0.1
    assert dtypes == [dtype]


def test_large_weights_do_not_bias_samples():
    model = build_rbm_with_constant_pixel(-1000, np.float32)
    states = (np.arange(2**13)[:, None] << 1 >> np.arange(14) & 1).astype(float)
    expected = softmax(-model.free_energy(states)) @ states
    samples = model.sample(init=np.zeros((2000, 14)), n_steps=30)
    np.testing.assert_allclose(samples.mean(axis=0), expected, atol=0.04)


@pytest.mark.parametrize("outlier", [-0.01, 1.01, np.nan, np.inf])
def test_block_outside_unit_interval_is_not_quantized(quantized, outlier):
    rng = np.random.default_rng(0)
    left, right = rng.random((40, 64)), rng.standard_normal((64, 600))
    left[17, 33] = outlier
    result = quantized.affine(quantized.asarray(left), quantized.asarray(right))
    assert_close(quantized, result, left @ right, 8)


@pytest.mark.parametrize(("dtype", "width"), [(np.float64, 600), (np.float32, 100)])
def test_float64_and_small_products_are_not_quantized(dtype, width):
    backend, rng = make_backend("cpu", dtype), np.random.default_rng(0)
    left, right = rng.random((40, 64)).round(), rng.standard_normal((64, width))
    with backend.allow_quantization():
        result = backend.affine(backend.asarray(left), backend.asarray(right))
    assert_close(backend, result, left @ right, 8)


@pytest.mark.parametrize("chain_count", [30, 7])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_gradient_is_centered_and_unbiased(quantized, chain_count, is_weighted):
    """Nearly all lower states are 1, so a centering error would be amplified."""
    rng, sizes, repeat_count = np.random.default_rng(0), (300, 130), 100
    row_weights = rng.uniform(0, 2, 30) if is_weighted else None

    def make_layer(size, states, offset):
        basis = 0.5 * np.linalg.qr(rng.standard_normal((size, 2)))[0].T
        offsets, bias = np.full(size, offset), np.zeros(size)
        return LayerStatistics(states[:30], states[30:], offsets, basis, bias, 0.1)

    bits = (rng.random((30 + chain_count, sizes[0])) < 0.9).astype(float)
    layers = (
        make_layer(sizes[0], bits, 0.9),
        make_layer(sizes[1], rng.random((len(bits), sizes[1])), 0.4),
    )
    inputs = [
        LayerStatistics(*map(quantized.copy_to_device, layer[:-1]), 0.1)
        for layer in layers
    ]
    expected, steps = np.zeros(sizes), quantized.zeros(repeat_count, *sizes)
    REFERENCE.add_centered_gradient(expected, *layers, 0.1, row_weights)
    device_weights = quantized.copy_to_device(row_weights) if is_weighted else None
    for step in steps:
        quantized.add_centered_gradient(step, *inputs, 0.1, device_weights)

    assert 0 < np.std(steps - expected) < 0.03 * np.std(expected)
    assert np.std(steps.mean(axis=0) - expected) < 0.2 * np.std(steps - expected)
    # The centered bias update is the change in the upper fields at the lower offsets.
    actual_bias = inputs[1].bias / repeat_count + layers[0].offsets @ steps.mean(axis=0)
    expected_bias = layers[1].bias + layers[0].offsets @ expected
    np.testing.assert_allclose(
        actual_bias, expected_bias, atol=0.01 * np.std(expected_bias)
    )
