"""A script that checks the kernels and a tiny fit, under any numba configuration."""

import sys
from itertools import product
from unittest.mock import patch

import numpy as np
from llvmlite import ir
from numba import config

import skdeep
from skdeep._backends import Backend, make_backend
from skdeep._backends.reference import MAX_QUANTIZATION_STEP


def emulate_avx512():
    """Use AVX-512 sizes; LLVM splits the vectors to fit the host processor."""
    with patch.object(config, "CPU_FEATURES", "+avx512bw,+avx512vnni"):
        from skdeep._backends.cpu.jit.llvm import I8, I32, CallSite
        from skdeep._backends.cpu.jit.target import TILE_BYTES
    assert TILE_BYTES == 4 * 64
    original = CallSite.call_intrinsic

    def call_or_emulate(call, name, result, *arguments):
        if name != "llvm.x86.avx512.vpdpbusd.512":
            return original(call, name, result, *arguments)
        builder, (total, unsigned, signed) = call.builder, arguments
        assert unsigned.type == signed.type == ir.VectorType(I8, 64)
        unsigned, signed = (
            call.reinterpret(unsigned, I32),
            call.reinterpret(signed, I32),
        )
        sign_shift = result([24] * 16)
        for shift in (result([8 * i] * 16) for i in range(4)):
            left = builder.lshr(builder.shl(unsigned, shift), sign_shift)
            right = builder.ashr(builder.shl(signed, shift), sign_shift)
            total = builder.add(total, builder.mul(left, right))
        return total

    CallSite.call_intrinsic = call_or_emulate


def check_kernels():
    backend, reference = make_backend("cpu"), Backend()
    reference.seed(0)
    shapes = [(3, 70, 131), (34, 130, 37)]
    for (n, k, m), left_order, right_order in product(shapes, "CF", "CF"):
        left = reference.normal(n, k) * (reference.uniform(n, k) < np.linspace(0, 2, k))
        operands = (
            np.asarray(left, order=left_order),
            np.asarray(reference.normal(k, m), order=right_order),
            reference.normal(m),
        )
        field = reference.affine(*operands)
        np.testing.assert_allclose(backend.affine(*operands), field, atol=1e-4)
    np.testing.assert_allclose(
        backend.softplus_sum(field), reference.softplus_sum(field), rtol=1e-5
    )
    np.testing.assert_allclose(
        backend.logistic(field.copy()), reference.logistic(field), rtol=1e-5
    )
    backend.seed(0)
    means, samples = backend.compute_activations(*operands, True)
    np.testing.assert_allclose(means, reference.logistic(field), atol=1e-4)
    assert abs(np.mean(samples - means)) < 0.04
    visible = np.round(2 * reference.uniform(3, 70)) / 2
    rbm = (
        visible,
        reference.normal(3, 35),
        reference.normal(70, 35),
        reference.normal(70),
    )
    np.testing.assert_allclose(
        backend.compute_flip_log_ratios(*rbm),
        reference.compute_flip_log_ratios(*rbm),
        atol=1e-4,
    )
    assert abs(backend.bernoulli(backend.zeros(50, 41) + 0.3).mean() - 0.3) < 0.04


def check_quantization():
    """Full-range integers have no quantization error, but expose any overflow."""
    backend, rng = make_backend("cpu"), np.random.default_rng(0)
    for (max_left, max_right), left_order, right_order in product(
        [(1, 511), (127, 127)], "CF", "CF"
    ):
        left = rng.integers(max_left + 1, size=(41, 199)) / max_left
        right = rng.integers(-max_right, max_right + 1, (199, 167)).astype(float)
        left[0], right[::4], right[:, :2] = 1, max_right, [max_right, -max_right]
        right[-1] = -max_right
        right *= MAX_QUANTIZATION_STEP
        operands = left.astype("f4", left_order), right.astype("f4", right_order)
        for scope in (backend.allow_quantization(), backend.allow_reordering()):
            with scope:
                result = backend.affine(*operands)
            np.testing.assert_allclose(result, left @ right, rtol=1e-5, atol=3e-4)


def check_fit():
    X = np.tile(np.repeat(np.eye(2, dtype=np.float32), 3, axis=1), (4, 1))
    rbm = skdeep.BernoulliRBM(3, n_iter=60, learning_rate=1.0, random_state=0).fit(X)
    np.testing.assert_array_equal(rbm.reconstruct(X).round(), X)


if __name__ == "__main__":
    if "--emulate-avx512" in sys.argv:
        emulate_avx512()
    check_kernels()
    check_quantization()
    check_fit()
    print(skdeep.__file__)
