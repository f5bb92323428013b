"""Centered kernel alignment within one model and between two."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from skdeep.analysis import LayerwiseKernelAnalyzer, compute_layer_similarity

analyze_layers = partial(LayerwiseKernelAnalyzer.from_layers, kernels=["linear"])


def compute_hsic(first, second):
    """The unbiased estimator of Song et al. (2012), times n (n - 3)."""
    K, L = (
        kernel - np.diag(np.diag(kernel))
        for kernel in (first @ first.T, second @ second.T)
    )
    n = len(K)
    return (
        np.sum(K * L)
        + K.sum() * L.sum() / (n - 1) / (n - 2)
        - 2 * K.sum(0) @ L.sum(0) / (n - 2)
    )


def compute_reference(layers_a, layers_b):
    return [
        [
            compute_hsic(a, b) / np.sqrt(compute_hsic(a, a) * compute_hsic(b, b))
            for b in layers_b
        ]
        for a in layers_a
    ]


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([5, 40, 300]), st.lists(st.integers(1, 50), min_size=2, max_size=4)
)
def test_similarity_matches_unbiased_estimator(n_rows, widths):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(n_rows, 3))
    layers = [np.tanh(shared @ rng.normal(size=(3, width))) for width in widths]
    analyzer = analyze_layers([layer + 9 for layer in layers], np.arange(n_rows) % 2)
    assert_allclose(
        analyzer.layer_similarity_, compute_reference(layers, layers), atol=1e-8
    )


def test_unrelated_wide_layers_have_similarity_near_zero():
    layers = list(np.random.default_rng(0).normal(size=(2, 100, 2000)))
    assert (
        abs(analyze_layers(layers, np.arange(100) % 2).layer_similarity_[0, 1]) < 0.05
    )


def test_constant_and_equidistant_layers_have_zero_similarity(small_digits):
    X, y = small_digits
    similarity = analyze_layers([X, 1e200 * X, 0 * X, np.eye(80)], y).layer_similarity_
    assert_allclose(similarity[0], [1, 1, 0, 0])


def test_two_models_match_unbiased_estimator(small_digits):
    X, pca = small_digits[0], PCA(3).fit(small_digits[0])

    def model(X):
        return {"root": np.sqrt(X), "top": X[:, :32], "wide": np.tile(X**2, 20)}

    similarity, *names = compute_layer_similarity(model, pca, X, return_names=True)
    assert names == [["input", "root", "top", "wide"], ["input", "layer 1"]]
    assert_allclose(
        similarity, compute_reference([X, *model(X).values()], [X, pca.transform(X)])
    )
    swapped = compute_layer_similarity(pca, model, X.tolist(), layers_b=["top"])
    assert_allclose(swapped.T, similarity[[0, 2]])


def test_models_receive_same_subsample_of_data_frame(digits):
    frame = pd.DataFrame(digits[0]).add_prefix("pixel ")
    models = PCA(5).fit(frame), PCA().fit(frame)
    similarity = compute_layer_similarity(
        *models, frame, max_samples=50, random_state=0
    )
    assert_allclose(similarity[:, 0], similarity[:, 1])
    assert 0.7 < similarity[1, 1] < similarity[0, 1] == pytest.approx(1)


def test_torch_modules_share_one_pass_over_shuffled_loader(small_digits):
    torch = pytest.importorskip("torch")
    nn, X = torch.nn, torch.tensor(small_digits[0])
    models = [nn.Sequential(nn.Linear(64, n), nn.Tanh()).double() for n in (5, 9)]
    loader = torch.utils.data.DataLoader(X, 16, shuffle=True)
    layers = ([X.numpy(), model(X).detach().numpy()] for model in models)
    assert_allclose(
        compute_layer_similarity(*models, loader), compute_reference(*layers)
    )
    with pytest.raises(TypeError, match="model_b is a PCA"):
        compute_layer_similarity(models[0], PCA(), loader)


@pytest.mark.parametrize(
    ("n_rows", "params", "message"),
    [
        (3, {}, "at least 4 rows"),
        (9, {"pooling": "max"}, "pooling"),
        (9, {"layers_b": [2]}, "indexed from 1"),
    ],
)
def test_invalid_arguments_raise(small_digits, n_rows, params, message):
    with pytest.raises(ValueError, match=message):
        compute_layer_similarity(np.tanh, np.sqrt, small_digits[0][:n_rows], **params)
