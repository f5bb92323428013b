"""Relate a fitted model's columns and visible units to sites and letters."""

from typing import NamedTuple

import numpy as np

from skdeep._base.fitted_model import FittedModel
from skdeep._base.generative import GenerativeMixin
from skdeep._base.model_check import check_likelihood_model
from skdeep._preprocessing.column_codes import CategoricalCode
from skdeep._preprocessing.describing import sort_categories
from skdeep._preprocessing.schema import UNKNOWN_CATEGORY
from skdeep._preprocessing.table_encoder import TableEncoder


class Sites(NamedTuple):
    """A model whose columns are all categorical or binary."""

    model: FittedModel
    alphabet: list
    # The next two have the shape (n_sites, n_letters).
    values: np.ndarray  # the number as which the encoder reads the letter, or NaN
    is_known: np.ndarray  # whether the letter is among the site's categories

    @classmethod
    def from_estimator(cls, estimator: GenerativeMixin) -> Sites:
        model = check_likelihood_model(estimator, "skdeep.sequences")
        encoder = model.encoder
        tables = [_map_letters(encoder, site) for site in range(encoder.column_count)]
        alphabet = sort_categories({letter for table in tables for letter in table})
        is_known = np.array([[x in table for x in alphabet] for table in tables])
        values = np.full(is_known.shape, UNKNOWN_CATEGORY)
        for site, table in enumerate(tables):
            if site not in encoder.category_indices:
                is_bit = encoder.codes[site] is None  # which has no unknown category
                values[site] = np.nan if is_bit else min(table.values()) - 1
            values[site, [*map(alphabet.index, table)]] = [*table.values()]
        return cls(model, alphabet, values, is_known)

    def compute_letter_weights(self, is_used: np.ndarray) -> np.ndarray:
        """Return the first layer's weights as (n_sites, n_letters, n_units).

        They sum to zero over each site's known letters that ``is_used`` selects, and
        are zero for the others.
        """
        encoder = self.model.encoder
        rows = np.where(self.is_known, self.values, np.nan).T
        visible = np.nan_to_num(np.asarray(encoder.encode(rows, float)))
        weights = np.asarray(self.model.parameters[0].weights[0], float)
        edges = encoder.first_units[1:]
        groups = zip(np.hsplit(visible, edges), np.vsplit(weights, edges), strict=True)
        mask = (self.is_known & is_used)[..., None]
        result = mask * np.array([states @ block for states, block in groups])
        means = result.sum(axis=1) / mask.sum(axis=1).clip(1)
        return result - mask * means[:, None]


def _map_letters(encoder: TableEncoder, site: int) -> dict[object, float]:
    """Return the number of each of a site's categories."""
    if encoder.columns and (categories := encoder.columns[site].categories):
        return {letter: index for index, letter in enumerate(categories)}
    if isinstance(code := encoder.codes[site], CategoricalCode):
        return _map_numbers(code.values)
    unit_type = encoder.types[site] if encoder.types else encoder.units.name
    unit = encoder.first_units[site]
    is_fractional = encoder.units.trial_count > 1 or encoder.marginals is not None
    if unit_type == "bernoulli" and not is_fractional:
        return _map_numbers(encoder.offset[unit] + encoder.scale[unit] * np.arange(2))
    raise ValueError(
        f"model must have only categorical or binary columns, but it reads column "
        f"{encoder.column_names[site]!r} as a number. Fit it to letters or, if they "
        "are coded as integers, with visible_units='categorical'."
    )


def _map_numbers(values: np.ndarray) -> dict[object, float]:
    return {int(x) if x.is_integer() else x: x for x in values.tolist()}


def get_alphabet(model: GenerativeMixin) -> np.ndarray:
    """Return the letters of a model's sites, in the order of this package's results.

    Parameters
    ----------
    model : RBM, BernoulliRBM, DBN or DBM
        Fitted to an alignment, or to other categorical or binary columns.

    Returns
    -------
    ndarray of shape (n_letters,)
        The sorted categories of all columns.

    Examples
    --------
    >>> from skdeep import RBM
    >>> from skdeep.sequences import get_alphabet
    >>> model = RBM(2, n_iter=1).fit([list("GAC"), list("G-U")])
    >>> get_alphabet(model).tolist()
    ['-', 'A', 'C', 'G', 'U']
    """
    return np.array(Sites.from_estimator(model).alphabet, object)
