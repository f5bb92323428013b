"""Displays of one hidden unit's weights: as named bars, and as a sequence logo."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.font_manager import FontProperties
lazy from matplotlib.patches import PathPatch
lazy from matplotlib.path import Path
lazy from matplotlib.textpath import TextPath
lazy from matplotlib.transforms import Bbox, BboxTransform

from skdeep._validation import integer
from skdeep.plotting._display import FIGURE_WIDTH, VERBATIM_TEXT, Display
from skdeep.plotting._estimator_access import get_fitted_attribute, get_layer_weights
from skdeep.sequences._sites import Sites

_NUCLEOTIDE_COLORS = frozendict(A="C2", C="C0", G="C1", TU="C3")
# Acidic, basic, polar, aromatic and aliphatic residues, and cysteine.
_AMINO_ACID_COLORS = frozendict(
    DE="C3", HKR="C0", NQST="C4", FWY="C1", ILMV="black", C="C2"
)
_MIN_LETTER_HEIGHT = 0.005  # of the tallest stack; less would be under a pixel


class UnitWeightsDisplay(Display):
    """The largest weights of one hidden unit, as bars named by their visible units.

    Parameters
    ----------
    weights : ndarray of shape (n_visible,)
        The unit's weight from each visible unit.
    names : sequence of str
        The name of each visible unit.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    See Also
    --------
    SequenceLogoDisplay : The same weights, for an alignment.

    Examples
    --------
    >>> from skdeep import RBM
    >>> from skdeep.plotting import UnitWeightsDisplay
    >>> X = [["cat", "small"], ["dog", "large"], ["fox", "small"]] * 10
    >>> UnitWeightsDisplay.from_estimator(RBM(2, n_iter=5).fit(X)).names
    ['x0=cat', 'x0=dog', 'x0=fox', 'x1=small']
    """

    def __init__(self, weights: NDArray, *, names: Iterable[str]) -> None:
        self.weights = weights
        self.names = list(names)

    @classmethod
    def from_estimator(
        cls,
        estimator: object,
        unit: int = 0,
        *,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot the weights of a unit of the first hidden layer.

        Parameters
        ----------
        estimator : fitted model
            Any of skdeep's, which names the weights by ``get_visible_names_out``.
        unit : int, default=0
            The index of the hidden unit.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : UnitWeightsDisplay
        """
        weights = get_layer_weights(estimator)[0]
        integer(0, weights.shape[1] - 1).check("unit", unit)
        names = get_fitted_attribute(estimator, "get_visible_names_out")()
        return cls(weights[:, unit], names=names).plot(ax, **plot_options)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        title: str | None = None,
        n_weights: int = 20,
        **style: Any,
    ) -> Self:
        """Plot the stored weights, from the most positive to the most negative.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        title : str, optional
            Axes title, rendered verbatim.
        n_weights : int, default=20
            Maximum number of weights to plot: those of the largest magnitude.
        **style
            Properties of the bars.

        Returns
        -------
        self : object
        """
        integer(1).check("n_weights", n_weights)
        weights = np.asarray(self.weights)
        largest = np.argsort(-np.abs(weights), kind="stable")[:n_weights]
        order = largest[np.argsort(weights[largest], kind="stable")]
        size = FIGURE_WIDTH, 1.5 + 0.2 * len(order)
        ax = self._prepare_axes(ax, title, "Weight", "Visible unit", size)
        positions, values = range(len(order)), weights[order]
        self.bars_ = ax.barh(positions, values, color=np.where(values > 0, "C3", "C0"))
        for bar in self.bars_:
            bar.set(**style)
        ax.set_yticks(positions, [self.names[i] for i in order], **VERBATIM_TEXT)
        return self


class SequenceLogoDisplay(Display):
    """The weights of one hidden unit, as a stack of letters at each site.

    A letter's height is its weight: those above the axis activate the unit, and those
    below inhibit it (Tubiana, Cocco and Monasson 2019).

    Parameters
    ----------
    weights : ndarray of shape (n_sites, n_letters)
        The unit's weight from each letter at each site.
    alphabet : sequence of shape (n_letters,)
        The letter of each column of ``weights``.

    Attributes
    ----------
    patches_ : list of matplotlib PathPatch
        One for each letter that is tall enough to see, labeled with that letter.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from skdeep import RBM
    >>> from skdeep.plotting import SequenceLogoDisplay
    >>> model = RBM(4, n_iter=5).fit([list("GGACUUCC"), list("GCACUUGC")] * 20)
    >>> SequenceLogoDisplay.from_estimator(model, unit=2).weights.shape
    (8, 4)
    """

    def __init__(self, weights: NDArray, *, alphabet: Iterable) -> None:
        self.weights = weights
        self.alphabet = list(alphabet)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        unit: int = 0,
        *,
        ax: Axes | None = None,
        **plot_options: Any,
    ) -> Self:
        """Plot a unit of the first hidden layer, with each site's weights centered.

        Parameters
        ----------
        estimator : fitted RBM, DBN or DBM
            A model of an alignment.
        unit : int, default=0
            The index of the hidden unit.
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        **plot_options
            Passed to :meth:`plot`.

        Returns
        -------
        display : SequenceLogoDisplay
        """
        sites = Sites.from_estimator(estimator)
        weights = sites.compute_letter_weights(sites.is_known)
        integer(0, weights.shape[2] - 1).check("unit", unit)
        return cls(weights[..., unit], alphabet=sites.alphabet).plot(ax, **plot_options)

    def plot(
        self, ax: Axes | None = None, *, title: str | None = None, **style: Any
    ) -> Self:
        """Plot the stored weights.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Axes to plot on. By default a new figure is created.
        title : str, optional
            Axes title, rendered verbatim.
        **style
            Properties of the letters' patches.

        Returns
        -------
        self : object
        """
        ax = self._prepare_axes(ax, title, "Site", "Weight", (FIGURE_WIDTH, 3))
        weights, letters = np.asarray(self.weights), [*map(str, self.alphabet)]
        bottoms, heights = _stack_letters(weights), np.abs(weights)
        limit = max(-bottoms.min(), (bottoms + heights).max()) or 1
        glyphs, colors = [*map(_create_glyph, letters)], _choose_colors(letters)
        self.patches_ = []
        for site, index in np.argwhere(heights > _MIN_LETTER_HEIGHT * limit):
            box = Bbox.from_bounds(
                site - 0.45, bottoms[site, index], 0.9, heights[site, index]
            )
            glyph, extents = glyphs[index]
            patch = PathPatch(
                glyph.transformed(BboxTransform(extents, box)),
                facecolor=colors[index],
                linewidth=0,
                label=letters[index],
            )
            patch.set(**style)
            # Unlike add_patch, this skips the slow update of the data limits.
            self.patches_.append(ax.add_artist(patch))
        ax.axhline(0, color="black", linewidth=0.5)
        ax.set(xlim=(-0.5, len(weights) - 0.5), ylim=(-1.05 * limit, 1.05 * limit))
        ax.locator_params("x", integer=True, min_n_ticks=1)
        return self


def _stack_letters(weights: NDArray) -> NDArray:
    """Return each letter's lower edge, with the largest farthest from the axis."""
    order = np.argsort(weights, axis=1)
    heights = np.abs(np.take_along_axis(weights, order, axis=1))
    edges = heights.cumsum(axis=1) - heights + weights.clip(max=0).sum(axis=1)[:, None]
    return np.take_along_axis(edges, np.argsort(order, axis=1), axis=1)


def _create_glyph(letter: str) -> tuple[Path, Bbox]:
    """Return the outline of a letter, and the box that is stretched to its weight."""
    font = FontProperties(family="monospace", weight="bold")
    glyph = TextPath((0, 0), letter.replace("$", r"\$"), prop=font)
    # A gap would otherwise fill its box.
    reference = TextPath((0, 0), "H", prop=font)
    return glyph, Bbox.union([glyph.get_extents(), reference.get_extents()])


def _choose_colors(letters: list[str]) -> list[str]:
    is_nucleotide = set("EFILPQ").isdisjoint(letters)  # which no IUPAC base uses
    groups = _NUCLEOTIDE_COLORS if is_nucleotide else _AMINO_ACID_COLORS
    colors = {letter: color for group, color in groups.items() for letter in group}
    return [colors.get(letter, "C7") for letter in letters]
