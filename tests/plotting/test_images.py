"""The values plotted by the filter, image grid and covariance Displays."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_matrix, csr_array
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from skdeep.plotting import CovarianceDisplay, FilterDisplay, ImageGridDisplay


def get_tile(display, row, column, shape):
    """Return one image of the tiled array, without its one-pixel border."""
    top, left = 1 + row * (shape[0] + 2), 1 + column * (shape[1] + 2)
    pixels = display.image_.get_array().filled(np.nan)
    return pixels[top : top + shape[0], left : left + shape[1]]


def test_filters_are_columns_of_weight_product(model):
    display = FilterDisplay.from_estimator(model, n_filters=5, image_shape=(2, 8))
    first, second, third = model.coefs_
    for depth, product in enumerate([first, first @ second, first @ second @ third]):
        expected = product.T[:5].reshape(-1, 2, 8)
        assert_allclose(display.filters[depth], expected)
        actual = get_tile(display, depth, 3, (2, 8))
        assert_allclose(actual, expected[3] / abs(expected[3]).max())


def test_rbm_has_one_layer_and_zero_filter_stays_zero():
    components = np.array([[0, 0, 0, 0], [1, 2, 3, -4]])
    display = FilterDisplay.from_estimator(SimpleNamespace(components_=components))
    assert_array_equal(display.filters, [components.reshape(2, 2, 2)])
    assert_array_equal(get_tile(display, 0, 0, (2, 2)), 0)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    counts=st.lists(st.integers(1, 7), min_size=1, max_size=3),
    shape=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    n_columns=st.integers(1, 8),
    origin=st.sampled_from(["upper", "lower"]),
)
def test_images_are_tiled_once_in_row_major_order(counts, shape, n_columns, origin):
    rng = np.random.default_rng(0)
    groups = {f"{i}": rng.random((n, np.prod(shape))) for i, n in enumerate(counts)}
    display = ImageGridDisplay.from_data(
        groups,
        image_shape=shape,
        n_columns=n_columns,
        origin=origin,
        ax=Figure().add_subplot(),
    )
    first_row = 0
    for rows in groups.values():
        for index, image in enumerate(rows.reshape(-1, *shape)):
            row, column = divmod(index, n_columns)
            expected = image if origin == "upper" else np.flipud(image)
            assert_array_equal(
                get_tile(display, first_row + row, column, shape), expected
            )
        first_row += row + 1
    assert display.image_.get_array().count() == sum(counts) * np.prod(shape)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        csr_array,
        coo_matrix,
        np.ndarray.tolist,
        lambda X: X.reshape(-1, 4, 4),
    ],
)
def test_from_data_accepts_any_container(X, convert):
    display = ImageGridDisplay.from_data(convert(X), n_images=3)
    assert_array_equal(display.images["Data"], X[:3].reshape(3, 4, 4))


def test_nan_pixels_are_masked():
    display = ImageGridDisplay.from_data([[0, np.nan, 1, 2]])
    assert display.image_.get_array().count() == 3
    assert display.image_.get_clim() == (0, 2)


@pytest.mark.parametrize("mean", [False, True])
def test_samples_match_model_samples(model, mean):
    display = ImageGridDisplay.from_estimator(model, mean=mean, random_state=3)
    expected = model.sample(50, mean=mean, random_state=3)
    assert_array_equal(display.images["Samples"].reshape(50, 16), expected)


def test_reconstructions_are_aligned_below_data(model, X):
    display = ImageGridDisplay.from_estimator(model, X)
    assert_array_equal(get_tile(display, 0, 9, (4, 4)).ravel(), X[9])
    assert_array_equal(get_tile(display, 1, 9, (4, 4)).ravel(), 255 - X[9])


@pytest.mark.parametrize("convert", [np.asarray, csr_array, pd.DataFrame])
@pytest.mark.parametrize(("layer", "normalize"), [(1, False), (1, True), (2, False)])
def test_covariance_matches_numpy(model, X, convert, layer, normalize):
    layers = [X / 255, *model.transform_layers(X)]
    bottom_up = (layers[layer - 1] @ model.coefs_[layer - 1]).T[:4]
    top_down = (model.coefs_[layer] @ layers[layer + 1].T)[:4]
    joint = (
        np.corrcoef(bottom_up, top_down)
        if normalize
        else np.cov(bottom_up, top_down, bias=True)
    )
    display = CovarianceDisplay.from_estimator(
        model, convert(X), layer=layer, n_units=4, normalize=normalize
    )
    assert_allclose(display.image_.get_array(), joint[:4, 4:], atol=1e-12)
    assert sum(display.image_.get_clim()) == 0


def test_constant_input_has_zero_correlation(model, X):
    model.coefs_[1][:] = 0
    display = CovarianceDisplay.from_estimator(model, X, normalize=True, colorbar=False)
    assert_array_equal(display.covariance, np.zeros((6, 6)))
    assert display.colorbar_ is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_shape": (3, 5)}, r"16 values do not form images of shape \(3, 5\)"),
        ({"image_shape": (2, 2, 4)}, "height, width"),
        ({"image_shape": 4}, "image_shape"),
        ({"n_filters": 0}, "n_filters"),
        ({"n_columns": 0}, "n_columns"),
        ({"origin": "left"}, "origin"),
        ({"layer_names": ["only"]}, "1 layer_names for 3 layers"),
    ],
)
def test_invalid_filter_option_raises(model, options, message):
    with pytest.raises(ValueError, match=message):
        FilterDisplay.from_estimator(model, **options)


def test_invalid_images_raise(X):
    with pytest.raises(
        ValueError, match=r"15 values .* square image. Pass image_shape"
    ):
        ImageGridDisplay.from_data(X[:, :15])
    with pytest.raises(ValueError, match="of one shape"):
        ImageGridDisplay.from_data({"large": X, "small": X[:, :4]})
    with pytest.raises(ValueError, match="0 sample"):
        ImageGridDisplay.from_data(X[:0])


def test_unsupported_estimator_raises(make_model, X):
    with pytest.raises(NotFittedError):
        FilterDisplay.from_estimator(MLPClassifier())
    with pytest.raises(TypeError, match="sample, which StandardScaler lacks"):
        ImageGridDisplay.from_estimator(StandardScaler().fit(X))
    with pytest.raises(ValueError, match="at least two hidden layers"):
        CovarianceDisplay.from_estimator(make_model((16, 3)), X)
    with pytest.raises(ValueError, match="layer, excluding the top layer"):
        CovarianceDisplay.from_estimator(make_model(), X, layer=3)
