"""Any shape, dtype, layout and parameters give finite results and in-bounds access."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

# Values just below and above the SIMD register widths and the kernel tile sizes.
WIDTHS = st.sampled_from([1, 2, 3, 7, 8, 15, 17, 33, 64, 65, 129])
CONFIGS = st.fixed_dictionaries(
    {"n_iter": st.integers(0, 2), "random_state": st.integers(0, 9)},
    optional={
        "batch_size": st.sampled_from([1, 3, 1000]),
        "learning_rate_schedule": st.just("constant"),
        "momentum": st.just(0.5),
        "alpha": st.sampled_from([0, 0.5]),
        "anneal_alpha": st.just(True),
        "average": st.sampled_from([0.3, 1]),
        "algorithm": st.sampled_from(["cd", "pt"]),
        "n_gibbs_steps": st.just(2),
        "n_chains": st.sampled_from([1, 5, 70]),
        "n_temperatures": st.just(2),
        "sample_visible": st.sampled_from(["chains", "none"]),
        "center": st.sampled_from([False, "tanh"]),
        "damping": st.sampled_from([None, 0.1]),
        "sparsity_target": st.sampled_from([None, 0.05]),
        "init_scale": st.sampled_from([0, 0.5]),
        "shuffle": st.just(False),
        "early_stopping": st.just(True),
        "input_range": st.just((-1, 3)),
        "visible_units": st.sampled_from(["bernoulli", "gaussian"]),
        "objective": st.sampled_from(["generative", "discriminative"]),
        "n_pretrain_iter": st.integers(0, 1),
        "dropout": st.sampled_from([0, 0.9]),
    },
)


@st.composite
def generate_matrices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    shape = draw(st.sampled_from([2, 3, 5, 21, 40])), draw(WIDTHS)
    is_nonzero = rng.random(shape) < draw(st.sampled_from([0.5, 0.05, 1, 0]))
    values = draw(st.sampled_from([1, 100])) * rng.random(shape) * is_nonzero
    dtype = draw(st.sampled_from([np.float64, np.float32, bool, np.uint8, np.int64]))
    layout = draw(st.sampled_from([np.array, np.asfortranarray, sparse.csr_array]))
    return layout(values.astype(dtype))


def copy_to_dense(X):
    return X.toarray() if sparse.issparse(X) else X.copy()


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(
    max_examples=20,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
@given(generate_matrices(), st.lists(WIDTHS, min_size=1, max_size=3), CONFIGS)
def test_results_are_finite(case, X, sizes, config):
    params = {"hidden_layer_sizes": sizes, "n_components": sizes[0], **config}
    supported_params = {
        name.split("__")[-1] for name in case.create_estimator().get_params()
    }
    if params.get("visible_units") == "gaussian" or case.name == "GaussianRBM":
        params.pop("input_range", None)
    if case.name != "RBMClassifier":  # the others' objective has other values
        params.pop("objective", None)
    model = case.create_estimator(
        **{name: params[name] for name in supported_params & params.keys()}
    )
    X_original, y = copy_to_dense(X), np.arange(X.shape[0]) % 3
    results = [case.compute_output(model.fit(X, y), X)]
    if hasattr(model, "denoise"):
        model.set_params(average=0, anneal_alpha=False, early_stopping=False)
        model.partial_fit(X[:1])
        results += [
            model.denoise(X, noise_rate=0.1),
            model.impute(np.where(X_original > 0.5, np.nan, X_original)),
            model.sample(len(y), n_steps=2),
            model.inverse_transform(results[0]),
        ]
    if hasattr(model, "gibbs"):
        results += [model.gibbs(X), model.score_samples(X)]
    for result in results:
        assert len(result) == len(y)
        assert np.isfinite(result).all()
    assert_array_equal(copy_to_dense(X), X_original)


def test_kernels_stay_within_bounds(tmp_path):
    # Cached kernels were compiled without bounds checks, so use an empty cache.
    bounds_check_env = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    selection = "finite and (BernoulliRBM or DBMFeedForward or DBNClassifier)"
    process = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-qxpno:cacheprovider",
            "-k",
            selection,
            __file__,
        ],
        env=os.environ | bounds_check_env,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
