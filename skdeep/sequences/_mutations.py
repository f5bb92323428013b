"""Score every single substitution of a sequence."""

from collections.abc import Iterable

import numpy as np
lazy import pandas as pd

from skdeep._base.generative import GenerativeMixin
from skdeep._base.scoring import compute_unnormalized_scores
from skdeep._extras import require_extra
from skdeep._preprocessing.arrays import iter_blocks
from skdeep.sequences._sites import Sites


def score_mutations(model: GenerativeMixin, wild_type: Iterable) -> pd.DataFrame:
    """Return the change in log-likelihood for each substitution at each site.

    For an RBM it is exact, since the partition function cancels. For a DBN or a DBM it
    is the change in the lower bound of ``score_samples``. This requires the
    ``sequences`` extra.

    Parameters
    ----------
    model : RBM, BernoulliRBM, DBN or DBM
        Fitted to an alignment, or to other categorical or binary columns.
    wild_type : str or array-like of shape (n_sites,)
        An aligned sequence without insertions, such as a row of `read_alignment`.

    Returns
    -------
    pandas.DataFrame of shape (n_sites, n_letters)
        In nats. The index is the site, from 0, and the columns are the letters of
        `get_alphabet`. The wild type's letters score 0, and less probable ones below.
        A column of bits has NaN for any other letter.

    Examples
    --------
    >>> from skdeep import RBM
    >>> from skdeep.sequences import score_mutations
    >>> X = [list("GGACUUCC"), list("GCACUUGC")] * 20
    >>> scores = score_mutations(RBM(4, n_iter=20, random_state=0).fit(X), "GGACUUCC")
    >>> scores.columns.tolist(), bool(scores.loc[0, "A"] < -2)
    (['A', 'C', 'G', 'U'], True)
    """
    require_extra("sequences", "pandas")
    sites = Sites.from_estimator(model)
    indices = _find_letter_indices(wild_type, sites)
    site_count, letter_count = sites.values.shape
    wild_row = sites.values[np.arange(site_count), indices]
    scores = np.empty(sites.values.size)
    for block in iter_blocks(len(scores), site_count):
        mutated = np.arange(block.start, block.stop) // letter_count
        is_mutated = mutated[:, None] == np.arange(site_count)
        mutants = np.where(is_mutated, sites.values.reshape(-1, 1)[block], wild_row)
        scores[block] = compute_unnormalized_scores(sites.model, mutants, seed=0)
    table = np.where(np.isnan(sites.values), np.nan, scores.reshape(sites.values.shape))
    return pd.DataFrame(
        table - np.take_along_axis(table, indices[:, None], axis=1),
        index=pd.RangeIndex(site_count, name="site"),
        columns=pd.Index(sites.alphabet, name="letter"),
    )


def list_letters(sequence: Iterable) -> list:
    """Return the letters of a string, a vector or a table of one row."""
    if isinstance(sequence, str):
        return list(sequence)
    return np.asarray(sequence, object).ravel().tolist()


def _find_letter_indices(wild_type: Iterable, sites: Sites) -> np.ndarray:
    letters = list_letters(wild_type)
    if len(letters) != len(sites.values):
        raise ValueError(
            f"wild_type has {len(letters)} letters, but the model has "
            f"{len(sites.values)} sites. Pass it aligned and without insertions, like "
            "a row of read_alignment."
        )
    for site, letter in enumerate(letters):
        if letter not in sites.alphabet:
            raise ValueError(
                f"wild_type has {letter!r} at site {site}, which is not among the "
                f"model's letters, {sites.alphabet}."
            )
    return np.array([*map(sites.alphabet.index, letters)])
