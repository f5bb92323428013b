"""Displays of a layer analysis as line plots: error curves and their areas."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain, cycle, zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.frozen import FrozenEstimator
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes
lazy from matplotlib.cm import ScalarMappable
lazy from matplotlib.colorbar import Colorbar
lazy from matplotlib.colors import Normalize
lazy from matplotlib.legend import Legend

from skdeep.plotting._display import Display, Style, draw_line, extend_legend
from skdeep.plotting._estimator_access import resolve_analyzer, resolve_error_kind
from skdeep.plotting._layer_ticks import set_layer_ticks, truncate_names

_MAX_LEGEND_ENTRIES = 10  # the length of matplotlib's default color cycle


class _LineDisplay(Display, ABC):
    @abstractmethod
    def _draw_lines(self, ax: Axes | None, title: str | None, style: Style) -> None: ...

    def plot(
        self, ax: Axes | None = None, *, title: str | None = None, **style: Any
    ) -> Self:
        """Plot the stored values.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        title : str, optional
            Axes title, rendered verbatim.
        **style
            ``Line2D`` properties, applied to every line.

        Returns
        -------
        self : object
        """
        self._draw_lines(ax, title, style)
        return self


class ErrorCurveDisplay(_LineDisplay):
    """Each layer's residual error after projection on d kernel principal components.

    This is Figure 5 of Montavon, Braun and Müller (2012), with d on a logarithmic axis
    that includes 0. A curve falls early if the leading components explain the target.

    Parameters
    ----------
    errors : ndarray of shape (n_layers, n_components + 1)
        The curves, starting at d = 0.
    layer_names : sequence of str
        Name of each layer.
    kind : {"prediction", "reconstruction"}, default="prediction"
        Type of error.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        One per layer.
    legend_ : matplotlib Legend or None
    colorbar_ : matplotlib Colorbar or None
        Replaces the legend for more than ten layers, which are colored by depth.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.decomposition import PCA
    >>> from skdeep.plotting import ErrorCurveDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> display = ErrorCurveDisplay.from_estimator(PCA(2).fit(X), X, y)
    >>> display.kind, len(display.lines_)
    ('prediction', 2)
    """

    def __init__(
        self, errors: NDArray, *, layer_names: Sequence[str], kind: str = "prediction"
    ) -> None:
        self.errors = errors
        self.layer_names = layer_names
        self.kind = kind

    @classmethod
    def from_estimator(
        cls,
        estimator: object,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        kind: str = "auto",
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot the error curves of a layer analysis.

        Parameters
        ----------
        estimator : fitted LayerwiseKernelAnalyzer, or fitted model
            A model is first analyzed on ``X`` and ``y`` with the analyzer's defaults.
        X : array-like of shape (n_samples, n_features), optional
            Samples on which a model is analyzed.
        y : array-like, optional
            Labels or targets of ``X``.
        kind : {"auto", "prediction", "reconstruction"}, default="auto"
            Type of error. "auto" selects prediction if the analysis had targets.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : ErrorCurveDisplay
        """
        analyzer = resolve_analyzer(estimator, X, y)
        kind = resolve_error_kind(kind, [analyzer])
        errors = getattr(analyzer, f"{kind}_errors_")
        display = cls(errors, layer_names=analyzer.layer_names_, kind=kind)
        return display.plot(ax, **plot_options)

    def _draw_lines(self, ax: Axes | None, title: str | None, style: Style) -> None:
        ylabel = f"{self.kind.capitalize()} error (1 at d = 0)"
        ax = self._prepare_axes(ax, title, "Kernel principal components, d", ylabel)
        names = truncate_names(self.layer_names)
        self.legend_: Legend | None = None
        self.colorbar_: Colorbar | None = None
        defaults: list[Style] = [{}] * len(names)
        if len(names) > _MAX_LEGEND_ENTRIES:
            cmap = colormaps["viridis"].resampled(len(names))
            defaults = [{"color": cmap(i), "linewidth": 1} for i in range(len(names))]
            mappable = ScalarMappable(Normalize(-0.5, len(names) - 0.5), cmap)
            self.colorbar_ = ax.figure.colorbar(mappable, ax=ax, label="Layer")
            set_layer_ticks(self.colorbar_.ax.yaxis, names)
        self.lines_ = [
            draw_line(ax, np.arange(len(curve)), curve, style, label=name, **default)
            for name, curve, default in zip(names, self.errors, defaults, strict=True)
        ]
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set_xlim(0, max(ax.dataLim.x1, 1))
        ax.set_ylim(0, 1.04 * max(ax.dataLim.y1, 1))
        if self.colorbar_ is None:
            self.legend_ = extend_legend(ax, self.lines_)
            self.legend_.set_title("Layer")


class LayerAreaDisplay(_LineDisplay):
    """The area under the error curve against depth, with one line per model.

    This is Figure 6 of Montavon, Braun and Müller (2012). A falling prediction area
    with a rising reconstruction area indicates increasing abstraction.

    Parameters
    ----------
    areas : dict of str to ndarray of shape (n_layers,)
        Each model's areas, starting at layer 0. The depths may differ.
    standard_deviations : dict of str to ndarray of shape (n_layers,), optional
        Half-lengths of the error bars, for any subset of the models.
    layer_names : dict of str to sequence of str, optional
        Each model's layer names. By default the layers are numbered from 0.
    kind : {"prediction", "reconstruction"}, default="prediction"
        Type of error.
    normalized : bool, default=False
        Whether the areas are relative to the area of layer 0.

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        One per model.
    errorbars_ : list of matplotlib ErrorbarContainer
        One per model with standard deviations.
    legend_ : matplotlib Legend
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.decomposition import PCA
    >>> from skdeep.plotting import LayerAreaDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> models = {"one": PCA(1).fit(X), "two": PCA(2).fit(X)}
    >>> float(LayerAreaDisplay.from_estimator(models, X, y).areas["two"][0])
    1.0
    """

    def __init__(
        self,
        areas: Mapping[str, NDArray],
        *,
        standard_deviations: Mapping[str, NDArray] | None = None,
        layer_names: Mapping[str, Sequence[str]] | None = None,
        kind: str = "prediction",
        normalized: bool = False,
    ) -> None:
        if not areas:
            raise ValueError("areas is empty: at least one model is required.")
        self.areas = areas
        self.standard_deviations = standard_deviations or {}
        self.layer_names = layer_names or {
            model: [str(depth) for depth in range(len(values))]
            for model, values in areas.items()
        }
        self.kind = kind
        self.normalized = normalized

    @classmethod
    def from_estimator(
        cls,
        estimator: object,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        kind: str = "auto",
        normalize: bool = True,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot the areas of one or more layer analyses.

        Parameters
        ----------
        estimator : fitted LayerwiseKernelAnalyzer or model, or a dict or list of them
            A model is first analyzed on ``X`` and ``y`` with the analyzer's defaults.
            Lines are labeled with the dict's keys, or else with the class names.
        X : array-like of shape (n_samples, n_features), optional
            Samples on which models are analyzed.
        y : array-like, optional
            Labels or targets of ``X``.
        kind : {"auto", "prediction", "reconstruction"}, default="auto"
            Type of error. "auto" selects prediction if every analysis had targets.
        normalize : bool, default=True
            Whether to divide each model's areas and error bars by its layer 0 area.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : LayerAreaDisplay
        """
        models = _name_models(estimator)
        analyzers = {name: resolve_analyzer(models[name], X, y) for name in models}
        kind = resolve_error_kind(kind, analyzers.values())
        areas, deviations, layer_names = {}, {}, {}
        for name, analyzer in analyzers.items():
            values = np.asarray(getattr(analyzer, f"{kind}_auc_"))
            divisor = values[0] if normalize else 1
            if not divisor > 0:
                raise ValueError(
                    f"Cannot normalize the {kind} areas of {name}: the area of layer "
                    f"0 is {divisor:g}. Pass normalize=False."
                )
            areas[name], layer_names[name] = values / divisor, analyzer.layer_names_
            deviation = getattr(analyzer, f"{kind}_auc_std_", None)
            if deviation is not None and np.any(np.asarray(deviation) > 0):
                deviations[name] = np.asarray(deviation) / divisor
        return cls(
            areas,
            standard_deviations=deviations,
            layer_names=layer_names,
            kind=kind,
            normalized=normalize,
        ).plot(ax, **plot_options)

    def _draw_lines(self, ax: Axes | None, title: str | None, style: Style) -> None:
        is_overlay = ax is not None and ax.get_xlabel() == "Layer" and ax.has_data()
        suffix = " (layer 0 = 1)" if self.normalized else ""
        ylabel = f"{self.kind.capitalize()} error area{suffix}"
        ax = self._prepare_axes(ax, title, "Layer", ylabel)
        self.lines_, self.errorbars_ = [], []
        for (name, areas), marker in zip(self.areas.items(), cycle("os^Dv")):
            depths = np.arange(len(areas))
            line = draw_line(ax, depths, areas, style, label=str(name), marker=marker)
            self.lines_.append(line)
            if (yerr := self.standard_deviations.get(name)) is not None:
                color = line.get_color()
                bars = ax.errorbar(depths, areas, yerr, fmt="none", capsize=3, c=color)
                self.errorbars_.append(bars)
        self._set_ticks(ax, is_overlay)
        self.legend_ = extend_legend(ax, self.lines_)

    def _set_ticks(self, ax: Axes, is_overlay: bool) -> None:
        """Label each depth with the distinct layer names of all the models."""
        labels = [
            [[name] for name in truncate_names(names)]
            for names in self.layer_names.values()
        ]
        if is_overlay:
            # A previous plot on these axes may be deeper; its labels are preserved.
            ticks = zip(ax.get_xticks(), ax.get_xticklabels(), strict=True)
            previous = {round(x): text.get_text().split("\n") for x, text in ticks}
            labels.insert(0, [previous.get(x, []) for x in range(max(previous) + 1)])
        labels_by_depth = zip_longest(*labels, fillvalue=[])
        merged = ["\n".join(dict.fromkeys(chain(*names))) for names in labels_by_depth]
        set_layer_ticks(ax.xaxis, merged)


def _name_models(estimators: object) -> Mapping[str, object]:
    """Key the models by class name, appending the position to duplicate names."""
    if isinstance(estimators, Mapping):
        return estimators
    if not isinstance(estimators, list | tuple):
        estimators = [estimators]
    names = list(map(_get_model_class_name, estimators))
    return {
        f"{name} {index + 1}" if names.count(name) > 1 else name: estimators[index]
        for index, name in enumerate(names)
    }


def _get_model_class_name(estimator: object) -> str:
    if hasattr(estimator, "layer_names_"):  # an analyzer, which wraps the model
        estimator = getattr(estimator, "estimator_", None)
    if isinstance(estimator, FrozenEstimator):
        estimator = estimator.estimator
    return "Layers" if estimator is None else type(estimator).__name__
