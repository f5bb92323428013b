"""Displays of tiled images: data, samples, reconstructions and filters."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from math import isqrt, prod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array, indexable
lazy from matplotlib.axes import Axes

from skdeep._typing import MatrixLike, Seed
from skdeep._validation import integer, one_of, sequence_of
from skdeep.plotting._display import FIGURE_WIDTH, VERBATIM_TEXT, Display, Style
from skdeep.plotting._estimator_access import get_fitted_attribute, get_layer_weights

# Visible between tiles and at NaN pixels. Neither default colormap contains it.
_BACKGROUND_COLOR = "lightsteelblue"


class _TiledDisplay(Display, ABC):
    _axis_labels: ClassVar[tuple[str, str]]
    _default_style: ClassVar[Style]

    @abstractmethod
    def _get_groups(self) -> tuple[Iterable[str], list[NDArray]]:
        """Return the names and the images of the groups, from top to bottom."""

    def plot(
        self,
        ax: Axes | None = None,
        *,
        title: str | None = None,
        n_columns: int = 10,
        origin: str = "upper",
        **style: Any,
    ) -> Self:
        """Plot the stored images, starting a new row for each group.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        title : str, optional
            Axes title, rendered verbatim.
        n_columns : int, default=10
            Maximum number of images per row.
        origin : {"upper", "lower"}, default="upper"
            Position of each image's first pixel row. Use "lower" for spectrograms.
        **style
            Passed to ``imshow``.

        Returns
        -------
        self : object
        """
        integer(1).check("n_columns", n_columns)
        one_of("upper", "lower").check("origin", origin)
        names, groups = self._get_groups()
        n_columns = min(n_columns, max(map(len, groups)))
        if origin == "lower":
            groups = [images[:, ::-1] for images in groups]
        blocks = [_tile_images(images, n_columns) for images in groups]
        pixels = np.vstack(blocks)
        height, width = pixels.shape

        figure_height = float(
            np.clip(0.85 * FIGURE_WIDTH * height / width + 0.9, 2, 10)
        )
        figure_size = FIGURE_WIDTH, figure_height
        ax = self._prepare_axes(ax, title, *self._axis_labels, figure_size)
        options = {"interpolation": "nearest", **self._default_style, **style}
        self.image_ = ax.imshow(pixels, origin="upper", **options)
        ax.set_facecolor(_BACKGROUND_COLOR)

        heights = np.array([len(block) for block in blocks])
        boundaries = heights.cumsum() - 0.5
        ax.set_yticks(boundaries - heights / 2, list(map(str, names)), **VERBATIM_TEXT)
        for boundary in boundaries[:-1]:
            ax.axhline(boundary, color="black", linewidth=1)
        columns = np.arange(0, n_columns, 1 + n_columns // 21)
        ax.set_xticks((columns + 0.5) * width / n_columns - 0.5, columns.astype(str))
        ax.tick_params(length=0)
        ax.grid(False)
        return self


class ImageGridDisplay(_TiledDisplay):
    """Named groups of images on a shared grayscale. NaN pixels are blue.

    Parameters
    ----------
    images : dict of str to ndarray of shape (n_images, height, width)
        The groups, from top to bottom.

    Attributes
    ----------
    image_ : matplotlib AxesImage
        All images, tiled.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep.plotting import ImageGridDisplay
    >>> ImageGridDisplay.from_data(load_digits().data).images["Data"].shape
    (50, 8, 8)
    """

    _axis_labels = "Image", "Source"
    _default_style = frozendict(cmap="gray_r")

    def __init__(self, images: Mapping[str, NDArray]) -> None:
        shapes = {group.shape[1:] for group in images.values()}
        if len(shapes) != 1:
            raise ValueError(f"images must be of one shape, got {sorted(shapes)}.")
        self.images = images

    @classmethod
    def from_data(
        cls,
        X: ArrayLike | Mapping[str, ArrayLike],
        *,
        n_images: int | None = None,
        image_shape: Sequence[int] | None = None,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot the first rows of one or more arrays as images.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), or a dict
            One flattened image per row, or shape (n_samples, height, width). A dict
            of such arrays is plotted as named groups.
        n_images : int, optional
            Maximum size of a group: by default 50 for one group and 10 for several.
        image_shape : (height, width), optional
            Required unless the images are square.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : ImageGridDisplay
        """
        groups = X if isinstance(X, Mapping) else {"Data": X}
        image_count = _resolve_image_count(n_images, len(groups))
        images = {
            name: _reshape_rows(_densify(_slice_rows(rows, image_count)), image_shape)
            for name, rows in groups.items()
        }
        return cls(images).plot(ax, **plot_options)

    @classmethod
    def from_estimator(
        cls,
        estimator: object,
        X: ArrayLike | None = None,
        *,
        n_images: int | None = None,
        mean: bool = True,
        random_state: Seed = None,
        image_shape: Sequence[int] | None = None,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot a model's samples, or rows of ``X`` above their reconstructions.

        Parameters
        ----------
        estimator : fitted model
            Must implement ``sample``, or ``reconstruct`` if ``X`` is given.
        X : array-like or sparse matrix of shape (n_samples, n_features), optional
            Rows to reconstruct.
        n_images : int, optional
            By default 50 samples, or the first 10 rows of ``X``.
        mean : bool, default=True
            Whether to plot visible means, which are less noisy than sampled states.
        random_state : int, RandomState or None, default=None
            Seed for sampling.
        image_shape : (height, width), optional
            Required unless the images are square.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : ImageGridDisplay
        """
        n_images = _resolve_image_count(n_images, 1 if X is None else 2)
        if X is None:
            sample = get_fitted_attribute(estimator, "sample")
            groups = {"Samples": sample(n_images, mean=mean, random_state=random_state)}
        else:
            reconstruct = get_fitted_attribute(estimator, "reconstruct")
            rows = _slice_rows(X, n_images)
            groups = {"Data": rows, "Reconstruction": reconstruct(rows)}
        return cls.from_data(
            groups, n_images=n_images, image_shape=image_shape, ax=ax, **plot_options
        )

    def _get_groups(self) -> tuple[Iterable[str], list[NDArray]]:
        return self.images.keys(), list(self.images.values())


class FilterDisplay(_TiledDisplay):
    """The filters of each layer's units, projected to the input space.

    A unit's filter is its column of the product of all weight matrices up to its
    layer, as in Figure 4 of Montavon, Braun and Müller (2012). Each filter is divided
    by its maximum absolute value, and the colormap is centered on zero.

    Parameters
    ----------
    filters : list of ndarray of shape (n_filters, height, width)
        One array per layer, starting from the first hidden layer.
    layer_names : sequence of str, optional
        By default the layers are numbered from 1.

    Attributes
    ----------
    image_ : matplotlib AxesImage
        All filters, tiled.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import DBN
    >>> from skdeep.plotting import FilterDisplay
    >>> model = DBN(hidden_layer_sizes=(16, 8), n_iter=2).fit(load_digits().data)
    >>> [layer.shape for layer in FilterDisplay.from_estimator(model).filters]
    [(10, 8, 8), (8, 8, 8)]
    """

    _axis_labels = "Unit", "Layer"
    _default_style = frozendict(cmap="RdBu_r", vmin=-1, vmax=1)

    def __init__(
        self, filters: Sequence[NDArray], *, layer_names: Sequence[str] | None = None
    ) -> None:
        if layer_names is None:
            layer_names = [str(index + 1) for index in range(len(filters))]
        if len(layer_names) != len(filters):
            raise ValueError(
                f"Got {len(layer_names)} layer_names for {len(filters)} layers."
            )
        self.filters = filters
        self.layer_names = layer_names

    @classmethod
    def from_estimator(
        cls,
        estimator: object,
        *,
        n_filters: int = 10,
        image_shape: Sequence[int] | None = None,
        layer_names: Sequence[str] | None = None,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot the filters of a fitted model.

        Parameters
        ----------
        estimator : fitted model
            Must have ``coefs_`` (DBN, DBM, MLP) or ``components_`` (RBM).
        n_filters : int, default=10
            Maximum number of units per layer, starting from the first.
        image_shape : (height, width), optional
            Required unless the input is a square image.
        layer_names : sequence of str, optional
            Name of each hidden layer.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : FilterDisplay
        """
        integer(1).check("n_filters", n_filters)
        weights = [matrix.T for matrix in get_layer_weights(estimator)]
        filters = []
        for index, matrix in enumerate(weights):
            rows = matrix[:n_filters].astype(float)
            projected = reduce(np.matmul, reversed(weights[:index]), rows)
            filters.append(_reshape_rows(projected, image_shape))
        return cls(filters, layer_names=layer_names).plot(ax, **plot_options)

    def _get_groups(self) -> tuple[Iterable[str], list[NDArray]]:
        return self.layer_names, list(map(_normalize_images, self.filters))


def _resolve_image_count(n_images: int | None, group_count: int) -> int:
    if n_images is None:
        # With one row per group, corresponding images are aligned vertically.
        return 50 if group_count == 1 else 10
    integer(1).check("n_images", n_images)
    return n_images


def _slice_rows(X: Any, row_count: int) -> MatrixLike:
    """Return the first rows, preserving the container type and its column names."""
    return indexable(X)[0][:row_count]


def _densify(X: Any) -> NDArray:
    rows = X.toarray() if issparse(X) else X
    return check_array(rows, dtype=float, ensure_all_finite="allow-nan", allow_nd=True)


def _reshape_rows(rows: NDArray, image_shape: Sequence[int] | None) -> NDArray:
    """Reshape rows to (n_images, height, width), square if ``image_shape`` is None."""
    (sequence_of(integer(1)) | one_of(None)).check("image_shape", image_shape)
    if rows.ndim == 3 and image_shape is None:
        return rows
    pixel_count = prod(rows.shape[1:])
    shape = (isqrt(pixel_count),) * 2 if image_shape is None else tuple(image_shape)
    if len(shape) != 2 or prod(shape) != pixel_count:
        target = "a square image" if image_shape is None else f"images of shape {shape}"
        raise ValueError(
            f"Rows of {pixel_count} values do not form {target}. Pass image_shape="
            f"(height, width) with height * width = {pixel_count}."
        )
    return rows.reshape(len(rows), *shape)


def _normalize_images(images: NDArray) -> NDArray:
    max_magnitudes = np.abs(images).max(axis=(1, 2), keepdims=True)
    return images / np.where(max_magnitudes > 0, max_magnitudes, 1)


def _tile_images(images: NDArray, n_columns: int) -> NDArray:
    """Tile images in row-major order, each with a one-pixel border of NaN."""
    padding = [(0, -len(images) % n_columns), (1, 1), (1, 1)]
    tiles = np.pad(images.astype(float), padding, constant_values=np.nan)
    _, height, width = tiles.shape
    rows = tiles.reshape(-1, n_columns, height, width)
    return rows.swapaxes(1, 2).reshape(-1, n_columns * width)
