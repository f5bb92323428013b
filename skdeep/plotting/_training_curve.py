"""The display of a model's training history."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
lazy from matplotlib.axes import Axes

from skdeep._validation import one_of
from skdeep.plotting._display import Display, draw_line, extend_legend
from skdeep.plotting._estimator_access import get_fitted_attribute

# Markers make a one-epoch stage visible, but overlap on a long one.
_MAX_MARKER_COUNT = 30
_LIKELIHOOD_KEY = "validation_log_likelihood"


class TrainingCurveDisplay(Display):
    """Loss, log-likelihood or learning rate by epoch, with one line per stage.

    A stage is the greedy training of one layer, joint training or fine-tuning. The
    validation loss of early stopping is a dashed line in the stage's color.

    Parameters
    ----------
    history : dict of equal-length sequences
        A model's ``history_``: "layer", "epoch", "learning_rate", "loss",
        "validation_loss" and "validation_log_likelihood".

    Attributes
    ----------
    lines_ : list of matplotlib Line2D
        Each stage's line, followed by its validation line if it has one.
    legend_ : matplotlib Legend
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdeep import DBN
    >>> from skdeep.plotting import TrainingCurveDisplay
    >>> model = DBN(hidden_layer_sizes=(16, 8), n_iter=2).fit(load_digits().data)
    >>> [line.get_label() for line in TrainingCurveDisplay.from_estimator(model).lines_]
    ['layer 1', 'layer 2']
    """

    def __init__(self, history: Mapping[str, Sequence[Any]]) -> None:
        if len(history["epoch"]) == 0:
            raise ValueError("history is empty: the model was trained for 0 epochs.")
        # Copied, because resumed training appends to the model's lists.
        self.history = {name: np.array(column) for name, column in history.items()}

    @classmethod
    def from_estimator(
        cls, estimator: object, *, ax: Axes | None = None, **plot_options: Any
    ) -> Self:
        """Plot the history of a fitted model.

        Parameters
        ----------
        estimator : fitted model
            Must have ``history_``.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : TrainingCurveDisplay
        """
        return cls(get_fitted_attribute(estimator, "history_")).plot(ax, **plot_options)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        metric: str = "loss",
        title: str | None = None,
        **style: Any,
    ) -> Self:
        """Plot the stored history.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        metric : {"loss", "learning_rate", "validation_log_likelihood"}, default="loss"
            Column to plot. Only stages that stop by ``tol`` record the likelihood.
        title : str, optional
            Axes title, rendered verbatim.
        **style
            ``Line2D`` properties, applied to every line.

        Returns
        -------
        self : object
        """
        one_of("loss", "learning_rate", _LIKELIHOOD_KEY).check("metric", metric)
        history = self.history
        if metric == _LIKELIHOOD_KEY:
            is_recorded = np.isfinite(history.get(metric, np.nan))
            if not is_recorded.any():
                raise ValueError(
                    f"history has no values for metric={metric!r}. They are recorded "
                    "by an RBM, a DBN or a pretrained DBM with n_iter='auto'."
                )
            history = {name: column[is_recorded] for name, column in history.items()}
        ylabel = metric.replace("_", " ").capitalize()
        ax = self._prepare_axes(ax, title, "Epoch", ylabel)
        self.lines_ = []
        stages = history["layer"].astype(str)
        for stage in dict.fromkeys(stages.tolist()):
            rows = {name: column[stages == stage] for name, column in history.items()}
            epochs, values = rows["epoch"], rows[metric]
            label = f"layer {stage}" if stage.isdigit() else stage
            marker = "." if len(epochs) <= _MAX_MARKER_COUNT else ""
            line = draw_line(ax, epochs, values, style, label=label, marker=marker)
            self.lines_.append(line)
            validation = rows.get(f"validation_{metric}", np.nan)
            if np.isfinite(validation).any():
                line = draw_line(ax, epochs, validation, style, c=line.get_color())
                line.set(linestyle="--", marker=marker, label=f"{label}, validation")
                self.lines_.append(line)
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        self.legend_ = extend_legend(ax, self.lines_)
        return self
