"""Displays of a matrix as a heatmap: input covariance and layer similarity."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.preprocessing import StandardScaler
lazy from matplotlib.axes import Axes

from skdeep._validation import integer
from skdeep.analysis import compute_layer_similarity
from skdeep.plotting._display import FIGURE_WIDTH, Display, Style
from skdeep.plotting._estimator_access import (
    get_fitted_attribute,
    get_layer_weights,
    resolve_analyzer,
)
from skdeep.plotting._layer_ticks import set_layer_ticks, truncate_names


class _HeatmapDisplay(Display, ABC):
    _axis_labels: ClassVar[tuple[str, str]]
    _figure_size: ClassVar[tuple[float, float]]

    @abstractmethod
    def _get_heatmap(self) -> tuple[NDArray, str, Style]:
        """Return the matrix, its colorbar label and the default ``imshow`` options."""

    @abstractmethod
    def _set_ticks(self, ax: Axes) -> None: ...

    def plot(
        self,
        ax: Axes | None = None,
        *,
        title: str | None = None,
        colorbar: bool = True,
        **style: Any,
    ) -> Self:
        """Plot the stored matrix.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        title : str, optional
            Axes title, rendered verbatim.
        colorbar : bool, default=True
            Whether to add a colorbar.
        **style
            Passed to ``imshow``.

        Returns
        -------
        self : object
        """
        ax = self._prepare_axes(ax, title, *self._axis_labels, self._figure_size)
        matrix, label, defaults = self._get_heatmap()
        options = {"interpolation": "nearest", **defaults}
        if "norm" in style:  # imshow rejects a norm combined with limits
            del options["vmin"], options["vmax"]
        self.image_ = ax.imshow(matrix, **options | style)
        self.colorbar_ = (
            ax.figure.colorbar(self.image_, ax=ax, label=label) if colorbar else None
        )
        self._set_ticks(ax)
        return self


class CovarianceDisplay(_HeatmapDisplay):
    """Covariance between the bottom-up and top-down inputs of a layer's units.

    This is Figure 7 of Montavon, Braun and Müller (2012). A strong diagonal means
    that the top-down input is largely redundant. The colormap is centered on zero.

    Parameters
    ----------
    covariance : ndarray of shape (n_units, n_units)
        Entry (i, j) pairs unit i's bottom-up input with unit j's top-down input.
    normalized : bool, default=False
        Whether the entries are correlations.

    Attributes
    ----------
    image_ : matplotlib AxesImage
    colorbar_ : matplotlib Colorbar or None
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import DBN
    >>> from skdeep.plotting import CovarianceDisplay
    >>> X = load_digits().data
    >>> model = DBN(hidden_layer_sizes=(16, 8), n_iter=2).fit(X)
    >>> CovarianceDisplay.from_estimator(model, X).covariance.shape
    (16, 16)
    """

    _axis_labels = "Unit (top-down input)", "Unit (bottom-up input)"
    _figure_size = 6.4, 5.2

    def __init__(self, covariance: NDArray, *, normalized: bool = False) -> None:
        self.covariance = covariance
        self.normalized = normalized

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        *,
        layer: int = 1,
        n_units: int = 100,
        normalize: bool = False,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot the covariance over the rows of ``X``.

        Parameters
        ----------
        estimator : fitted model
            A model with at least two hidden layers.
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples from which the covariance is estimated.
        layer : int, default=1
            One-based index of any hidden layer except the top one.
        n_units : int, default=100
            Maximum number of units to plot, starting from the first.
        normalize : bool, default=False
            Whether to plot correlations, which are comparable between models. A
            constant input has correlation 0.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : CovarianceDisplay
        """
        integer(1).check("n_units", n_units)
        weights = get_layer_weights(estimator)
        hidden = get_fitted_attribute(estimator, "transform_layers")(X)
        if len(hidden) < 2:
            raise ValueError(
                "Top-down input requires an estimator with at least two hidden "
                f"layers, but this {type(estimator).__name__} has {len(hidden)}."
            )
        integer(1, len(hidden) - 1).check("layer, excluding the top layer,", layer)
        lower_layer = hidden[layer - 2] if layer > 1 else estimator.scale_input(X)
        scaler = StandardScaler(with_std=normalize)
        bottom_up, top_down = (
            np.asarray(scaler.fit_transform(np.asarray(inputs, dtype=float)))
            for inputs in (
                lower_layer @ weights[layer - 1][:, :n_units],
                hidden[layer] @ weights[layer][:n_units].T,
            )
        )
        covariance = bottom_up.T @ top_down / len(bottom_up)
        return cls(covariance, normalized=normalize).plot(ax, **plot_options)

    def _get_heatmap(self) -> tuple[NDArray, str, Style]:
        limit = 1 if self.normalized else np.abs(self.covariance).max() or 1
        label = "Correlation" if self.normalized else "Covariance"
        return self.covariance, label, {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}

    def _set_ticks(self, ax: Axes) -> None:
        ax.locator_params(integer=True, min_n_ticks=1)


class LayerSimilarityDisplay(_HeatmapDisplay):
    """Centered kernel alignment between each pair of layers, of one model or of two.

    The input layer is at the lower left. A bright block on the diagonal marks
    consecutive layers with similar representations.

    Parameters
    ----------
    similarity : ndarray of shape (n_layers, n_layers)
        Alignments, at most 1. Negative ones get the color of 0.
    layer_names : sequence of str
        Name of each row's layer.
    column_names : sequence of str, optional
        Name of each column's layer, if the columns belong to a second model.

    Attributes
    ----------
    image_ : matplotlib AxesImage
    colorbar_ : matplotlib Colorbar or None
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.decomposition import PCA
    >>> from skdeep.plotting import LayerSimilarityDisplay
    >>> X = load_iris().data
    >>> display = LayerSimilarityDisplay.from_estimator(PCA().fit(X), X)
    >>> display.similarity.round(3).tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """

    _figure_size = FIGURE_WIDTH, 7

    def __init__(
        self,
        similarity: NDArray,
        *,
        layer_names: Sequence[str],
        column_names: Sequence[str] | None = None,
    ) -> None:
        self.similarity = similarity
        self.layer_names = layer_names
        self.column_names = column_names

    @property
    def _axis_labels(self) -> tuple[str, str]:  # type: ignore[override]
        if self.column_names is None:
            return "Layer", "Layer"
        return "Layer of the second model", "Layer of the first model"

    @classmethod
    def from_estimator(
        cls,
        estimator: object,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot the similarity matrix of a layer analysis.

        Parameters
        ----------
        estimator : fitted LayerwiseKernelAnalyzer, or fitted model
            A model is first analyzed on ``X`` with the analyzer's defaults.
        X : array-like of shape (n_samples, n_features), optional
            Samples on which a model is analyzed.
        y : array-like, optional
            Labels of ``X``, used only to stratify the subsample.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : LayerSimilarityDisplay
        """
        analyzer = resolve_analyzer(estimator, X, y)
        if analyzer.layer_similarity_ is None:
            raise ValueError(
                "layer_similarity_ is None, because the analyzer was saved by a "
                "version that did not compute it. Refit the analyzer."
            )
        display = cls(analyzer.layer_similarity_, layer_names=analyzer.layer_names_)
        return display.plot(ax, **plot_options)

    @classmethod
    def from_estimators(
        cls,
        model_a: object,
        model_b: object,
        X: ArrayLike,
        *,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot :func:`~skdeep.analysis.compute_layer_similarity` of two models.

        Parameters
        ----------
        model_a, model_b : fitted models
            The models whose layers are the rows and the columns.
        X : array-like of shape (n_samples, n_features)
            Samples on which the models are compared.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : LayerSimilarityDisplay
        """
        similarity, names_a, names_b = compute_layer_similarity(
            model_a, model_b, X, random_state=0, return_names=True
        )
        display = cls(similarity, layer_names=names_a, column_names=names_b)
        return display.plot(ax, **plot_options)

    def _get_heatmap(self) -> tuple[NDArray, str, Style]:
        defaults = {"cmap": "viridis", "origin": "lower", "vmin": 0, "vmax": 1}
        return self.similarity, "Centered kernel alignment", defaults

    def _set_ticks(self, ax: Axes) -> None:
        names = self.layer_names if self.column_names is None else self.column_names
        set_layer_ticks(ax.xaxis, truncate_names(names))
        set_layer_ticks(ax.yaxis, truncate_names(self.layer_names))
