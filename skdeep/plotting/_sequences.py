"""Displays of a model of an alignment: its contact map and a mutation scan."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from matplotlib.axes import Axes

from skdeep._validation import integer
from skdeep.plotting._display import FIGURE_WIDTH, VERBATIM_TEXT, Style
from skdeep.plotting._matrices import HeatmapDisplay
from skdeep.sequences import predict_contacts, score_mutations
from skdeep.sequences._mutations import list_letters


class ContactMapDisplay(HeatmapDisplay):
    """The contact score of each pair of sites, beside any known contacts.

    Parameters
    ----------
    scores : ndarray of shape (n_sites, n_sites)
        The result of `skdeep.sequences.predict_contacts`.
    contacts : array-like of bool, of shape (n_sites, n_sites), optional
        The known contacts. They replace the scores below the diagonal.
    min_separation : int, default=5
        Pairs that are fewer sites apart are not shown.

    Attributes
    ----------
    image_ : matplotlib AxesImage
    colorbar_ : matplotlib Colorbar or None
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skdeep import RBM
    >>> from skdeep.plotting import ContactMapDisplay
    >>> model = RBM(4, n_iter=5).fit([list("GGACUUCC"), list("GCACUUGC")] * 20)
    >>> ContactMapDisplay.from_estimator(model).scores.shape
    (8, 8)
    """

    _axis_labels = "Site", "Site"
    _figure_size = 6.4, 5.2

    def __init__(
        self,
        scores: NDArray,
        *,
        contacts: ArrayLike | None = None,
        min_separation: int = 5,
    ) -> None:
        integer(1).check("min_separation", min_separation)
        if contacts is not None and np.shape(contacts) != np.shape(scores):
            raise ValueError(
                f"contacts must have the shape of scores, {np.shape(scores)}, got "
                f"{np.shape(contacts)}."
            )
        self.scores = scores
        self.contacts = contacts
        self.min_separation = min_separation

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        contacts: ArrayLike | None = None,
        min_separation: int = 5,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot the contacts that a model predicts.

        Parameters
        ----------
        estimator : fitted RBM, DBN or DBM
            A model of an alignment.
        contacts : array-like of bool, of shape (n_sites, n_sites), optional
            The known contacts, to plot below the diagonal.
        min_separation : int, default=5
            Pairs that are fewer sites apart are not shown.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : ContactMapDisplay
        """
        scores = predict_contacts(estimator)
        display = cls(scores, contacts=contacts, min_separation=min_separation)
        return display.plot(ax, **plot_options)

    def _get_heatmap(self) -> tuple[NDArray, str, Style]:
        rows, columns = np.indices(np.shape(self.scores))
        is_shown = np.abs(rows - columns) >= self.min_separation
        # The few highest scores saturate, or they would leave all others nearly white.
        highest = np.sort(np.asarray(self.scores)[is_shown])[-len(is_shown) // 2 :]
        limit = min(highest[highest > 0], default=1)
        matrix, label = self.scores, "Contact score"
        if self.contacts is not None:
            known = np.asarray(self.contacts, bool)
            matrix = np.where(rows > columns, limit * (known | known.T), matrix)
            label += " (below the diagonal: known)"
        defaults = {"cmap": "Blues", "vmin": 0, "vmax": limit}
        return np.where(is_shown, matrix, np.nan), label, defaults

    def _set_ticks(self, ax: Axes) -> None:
        ax.locator_params(integer=True, min_n_ticks=1)


class MutationScanDisplay(HeatmapDisplay):
    """The change in log-likelihood for each letter at each site of a sequence.

    Blue substitutions are less probable than the wild type, and red ones more. A dot
    marks each of the wild type's letters.

    Parameters
    ----------
    scores : array-like of shape (n_sites, n_letters)
        The result of `skdeep.sequences.score_mutations`.
    alphabet : sequence of shape (n_letters,)
        The letter of each column of ``scores``.
    wild_type : str or sequence of shape (n_sites,)
        The sequence that was mutated.

    Attributes
    ----------
    image_ : matplotlib AxesImage
    markers_ : matplotlib PathCollection
    colorbar_ : matplotlib Colorbar or None
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skdeep import RBM
    >>> from skdeep.plotting import MutationScanDisplay
    >>> model = RBM(4, n_iter=5).fit([list("GGACUUCC"), list("GCACUUGC")] * 20)
    >>> MutationScanDisplay.from_estimator(model, "GGACUUCC").alphabet
    ['A', 'C', 'G', 'U']
    """

    _axis_labels = "Site", "Letter"
    _figure_size = FIGURE_WIDTH, 4.5

    def __init__(
        self, scores: ArrayLike, *, alphabet: Iterable, wild_type: Iterable
    ) -> None:
        self.scores = scores
        self.alphabet = list(alphabet)
        self.wild_type = list_letters(wild_type)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        wild_type: Iterable,
        *,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot the scores of all single substitutions of ``wild_type``.

        Parameters
        ----------
        estimator : fitted RBM, DBN or DBM
            A model of an alignment.
        wild_type : str or array-like of shape (n_sites,)
            An aligned sequence without insertions.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : MutationScanDisplay
        """
        scores = score_mutations(estimator, wild_type)
        display = cls(scores, alphabet=scores.columns, wild_type=wild_type)
        return display.plot(ax, **plot_options)

    def _get_heatmap(self) -> tuple[NDArray, str, Style]:
        matrix = np.asarray(self.scores).T
        limit = np.abs(matrix).max() or 1
        defaults = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "aspect": "auto"}
        return matrix, "Change in log-likelihood", defaults

    def _set_ticks(self, ax: Axes) -> None:
        labels = [*map(str, self.alphabet)]
        ax.set_yticks(range(len(labels)), labels, fontsize="small", **VERBATIM_TEXT)
        ax.locator_params("x", integer=True, min_n_ticks=1)
        rows = [*map(self.alphabet.index, self.wild_type)]
        self.markers_ = ax.scatter(range(len(rows)), rows, s=4, c="black", linewidths=0)
