"""MelWordFeaturizer: whitening, input validation and scikit-learn compatibility."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import fractional_matrix_power
from scipy.signal import chirp
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skdeep.audio import MelWordFeaturizer

SAMPLE_RATE = 8000
LABELS = np.arange(40) % 2


@pytest.fixture(scope="module")
def words():
    """Noisy rising and falling chirps of unequal length, in [-1, 1]."""
    rng = np.random.default_rng(0)
    waveforms = []
    for label in LABELS:
        time = np.arange(rng.integers(1000, 3000)) / SAMPLE_RATE
        start, end = (300, 3000) if label else (3000, 300)
        noise = rng.uniform(-0.3, 0.3, len(time))
        waveforms.append(0.6 * chirp(time, start, time[-1], end) + noise)
    return waveforms


@pytest.fixture(scope="module")
def real_featurizer(words):
    return MelWordFeaturizer(SAMPLE_RATE, binarize=False).fit(words)


def test_binary_output_is_thresholded_real_output(words, real_featurizer):
    features = MelWordFeaturizer(SAMPLE_RATE).fit_transform(words)
    assert features.shape == (40, 784)
    assert_array_equal(features, real_featurizer.transform(words) > 0)


@pytest.mark.parametrize("n_mels", [3, 12], ids=["more samples", "more features"])
def test_whitening_matches_inverse_sqrt_of_regularized_covariance(words, n_mels):
    featurizer = MelWordFeaturizer(SAMPLE_RATE, n_mels, 4, ridge=2, binarize=False)
    unwhitened = clone(featurizer).set_params(whiten=False).fit(words[:30])
    centered = unwhitened.transform(words).astype(float)
    covariance = np.cov(centered[:30].T, bias=True)
    ridge = 2 * np.diag(covariance).mean() * np.eye(len(covariance))
    expected = centered @ fractional_matrix_power((covariance + ridge) / 3, -0.5)
    assert_allclose(featurizer.fit(words[:30]).transform(words), expected, atol=1e-4)


def test_negligible_ridge_whitens_fully(words):
    features = MelWordFeaturizer(
        SAMPLE_RATE, 3, 3, ridge=1e-9, binarize=False
    ).fit_transform(words)
    # Subtracting each word's mean level leaves one component with zero variance.
    assert_allclose(np.cov(features.T, bias=True), np.eye(9) - 1 / 9, atol=1e-4)


@pytest.mark.parametrize(
    "convert",
    [
        lambda pcm: pcm.astype(np.int8),
        lambda pcm: (pcm + 128).astype(np.uint8),
        lambda pcm: (pcm * 2**8).astype(np.int16),
        lambda pcm: (pcm * 2**24).astype(">i4"),
        lambda pcm: (pcm / 128).astype(np.float16),
        lambda pcm: pcm * 1e300,
        lambda pcm: pcm * 1e-300,
        lambda pcm: pcm.tolist(),
        lambda pcm: pcm[:, None],
        lambda pcm: np.column_stack([pcm, pcm]),
        lambda pcm: np.vstack([pcm, -pcm]),
        lambda pcm: np.column_stack([0 * pcm, pcm]),
    ],
)
def test_output_is_invariant_to_format_gain_and_channel_layout(
    words, real_featurizer, convert
):
    pcm = np.rint(words[0] * 127)
    pcm[100] = -128
    expected, actual = real_featurizer.transform([pcm, convert(pcm)])
    assert_allclose(actual, expected, atol=1e-4)


def test_silent_waveforms_give_identical_features(real_featurizer):
    silences = [np.zeros(900), np.full(50, 128, np.uint8), np.full((999, 2), [0.1, 3])]
    features = real_featurizer.transform([*silences, [7]])
    assert np.isfinite(features).all()
    assert (features == features[0]).all()


@pytest.mark.parametrize("copy_count", [1, 7])
def test_identical_training_words_give_all_zero_features(words, copy_count):
    for word in words[0], np.zeros(100):
        assert (
            not MelWordFeaturizer(SAMPLE_RATE).fit_transform([word] * copy_count).any()
        )


def test_output_is_invariant_to_container_type(words):
    array = np.array([word[:1000] for word in words])
    featurizer = MelWordFeaturizer(SAMPLE_RATE, 4, 4)
    expected = featurizer.fit_transform(list(array))
    column = pd.Series(list(array))
    for X in array, array[..., None], pd.DataFrame(array), iter(array), column:
        assert_array_equal(featurizer.fit_transform(X), expected)
    column_transformer = make_column_transformer((featurizer, ["audio"]))
    assert_array_equal(
        column_transformer.fit_transform(column.to_frame("audio")), expected
    )


def test_two_row_array_is_accepted_when_disambiguated(words, real_featurizer):
    pair = np.array([word[:1000] for word in words[:2]])
    assert len(real_featurizer.transform([pair])) == 1
    assert len(real_featurizer.transform(list(pair))) == 2
    assert len(real_featurizer.transform(pd.DataFrame(pair))) == 2


WAVEFORMS = arrays(
    st.sampled_from(["uint8", "int16", "int32", "float32", "float64"]),
    st.tuples(st.integers(1, 400)) | st.tuples(st.integers(1, 400), st.integers(1, 2)),
    elements={"allow_nan": False, "allow_infinity": False},
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    waveforms=st.lists(WAVEFORMS, min_size=1, max_size=4),
    featurizer=st.builds(
        MelWordFeaturizer,
        sample_rate=st.integers(1, 96000),
        n_mels=st.integers(1, 30),
        n_frames=st.integers(1, 30),
        trim_db=st.sampled_from(["auto", None]) | st.floats(0.1, 200),
        whiten=st.booleans(),
        binarize=st.booleans(),
    ),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_features_are_finite_and_independent_of_batch(waveforms, featurizer):
    for waveform in waveforms:
        waveform.flags.writeable = False
    features = featurizer.fit_transform(waveforms)
    assert features.shape == (len(waveforms), featurizer.n_mels * featurizer.n_frames)
    assert np.isfinite(features).all()
    for row, waveform in zip(features, waveforms, strict=True):
        assert_array_equal(featurizer.transform([waveform])[0], row)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([], ValueError, "X is empty"),
        (None, TypeError, "list of waveforms, got NoneType"),
        ("seven.wav", TypeError, "list of waveforms, got str"),
        (csr_array(np.ones((3, 9))), TypeError, "Sparse"),
        (np.ones(500), ValueError, "wrap it in a list"),
        (np.ones((500, 2)), ValueError, "wrap it in a list"),
        (np.ones((2, 500)), ValueError, "one stereo recording or two mono"),
        ([Path("seven.wav")], TypeError, "Read files first"),
        ([(8000, np.ones(9))], ValueError, "without their sample rate"),
        ([np.ones(9), []], ValueError, "Waveform 1 of X is empty"),
        ([[0, np.nan]], ValueError, "Waveform 0 of X contains NaN"),
        ([[0, np.inf]], ValueError, "infinity"),
        ([[1j, 2j]], TypeError, "complex"),
        ([None], TypeError, "NoneType"),
        ([np.ones((28, 28))], ValueError, r"shape \(28, 28\)"),
        ([np.ones((2, 2, 99))], ValueError, r"shape \(2, 2, 99\)"),
    ],
)
def test_invalid_input_raises_and_leaves_featurizer_unfitted(X, error, message):
    featurizer = MelWordFeaturizer()
    with pytest.raises(error, match=message):
        featurizer.fit(X)
    with pytest.raises(NotFittedError):
        featurizer.transform([np.ones(9)])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sample_rate", 0),
        ("n_mels", 2.5),
        ("n_frames", 0),
        ("window_duration", 20),
        ("max_frequency", 8001),
        ("trim_db", -20),
        ("whiten", "zca"),
        ("ridge", 0),
        ("binarize", None),
    ],
)
def test_invalid_parameter_raises(name, value):
    with pytest.raises(ValueError, match=name):
        MelWordFeaturizer(**{name: value}).fit([np.ones(9)])


def test_grid_search_accepts_ragged_list(words):
    pipeline = make_pipeline(MelWordFeaturizer(SAMPLE_RATE, 8), LogisticRegression())
    grid = {"melwordfeaturizer__n_frames": [1, 8]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(words, LABELS)
    assert search.best_params_ == {"melwordfeaturizer__n_frames": 8}
    assert search.best_score_ == 1


def test_pandas_output_has_feature_names_and_dataframe_index(words):
    featurizer = MelWordFeaturizer(SAMPLE_RATE, 2, 2).set_output(transform="pandas")
    names = ["mel0_frame0", "mel0_frame1", "mel1_frame0", "mel1_frame1"]
    assert featurizer.fit_transform(words).columns.tolist() == names
    indexed = pd.DataFrame({"recording": list(words[:2])}, index=["up", "down"])
    assert featurizer.transform(indexed).index.tolist() == ["up", "down"]


def test_pandas_output_preserves_series_index(words):
    featurizer = (
        MelWordFeaturizer(SAMPLE_RATE, 2, 2).set_output(transform="pandas").fit(words)
    )
    indexed = pd.Series(words[:2], index=["up", "down"])
    assert featurizer.transform(indexed).index.tolist() == ["up", "down"]


def test_serialization_uses_public_module_path(words, real_featurizer):
    pickled, archive = pickle.dumps(real_featurizer), skops.io.dumps(real_featurizer)
    assert b"skdeep.audio._" not in pickled
    trusted = ["skdeep.audio.MelWordFeaturizer"]
    for restored in pickle.loads(pickled), skops.io.loads(archive, trusted=trusted):
        assert_array_equal(restored.transform(words), real_featurizer.transform(words))
