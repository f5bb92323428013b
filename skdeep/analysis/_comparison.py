"""Compare the layers of two models on the same rows."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skdeep._typing import Matrix, MatrixLike, Seed
from skdeep._validation import NONE, SEED, draw_seed, integer
from skdeep.analysis import _arrays
from skdeep.analysis._extraction import layers as extraction
from skdeep.analysis._extraction.layers import LAYER_SELECTION, LayerSelection
from skdeep.analysis._extraction.pooling import POOLING, Pooling
from skdeep.analysis._extraction.torch.batches import Batches
from skdeep.analysis._extraction.torch.submodules import is_torch_module
from skdeep.analysis._input_mixin import InputMixin
from skdeep.analysis._metrics.similarity import (
    MIN_ALIGNMENT_ROWS,
    compute_alignment_matrix,
)
from skdeep.analysis._sampling import draw_stratified_subsamples
from skdeep.analysis._wide_layers import reduce_width


class _InputReader(InputMixin, BaseEstimator):
    """Reads X once, as the analyzer does, so that both models get the same rows."""

    def __init__(self, estimator: object, max_samples: int | None, seed: int) -> None:
        self.estimator, self.max_samples = estimator, max_samples
        self.n_repeats, self._seed = 1, seed

    def read_subsample(self, X: Any) -> tuple[Any, Matrix]:
        """Return the models' input, and its encoding as layer 0."""
        X = self._read_input(X, None, reset=True)[0]
        if (n_rows := X.shape[0]) < MIN_ALIGNMENT_ROWS:
            raise ValueError(
                f"The similarity requires at least {MIN_ALIGNMENT_ROWS} rows, got "
                f"n_samples = {n_rows}."
            )
        size = self.max_samples or n_rows
        (indices,) = draw_stratified_subsamples(
            np.arange(n_rows), size, None, self._seed
        )
        sample = _arrays.select_rows(X, indices)
        return sample, self._encode_input(sample)


def compute_layer_similarity(
    model_a: object,
    model_b: object,
    X: MatrixLike,
    *,
    layers_a: LayerSelection = None,
    layers_b: LayerSelection = None,
    pooling: Pooling = "auto",
    max_samples: int | None = 2500,
    random_state: Seed = None,
    return_names: bool = False,
) -> Any:
    """Return the similarity of each layer of one model to each layer of another.

    The measure is linear centered kernel alignment (CKA) [1]_, with the unbiased
    estimator of HSIC [2]_. It is 1 for layers that differ only by rotation, scale and
    offset, and near 0, on either side, for unrelated layers of any width.

    Parameters
    ----------
    model_a, model_b : fitted estimator, torch module or callable
        Any models that ``LayerwiseKernelAnalyzer.from_estimator`` accepts.
    X : array-like or sparse matrix of shape (n_samples, n_features, ...)
        The input of both models. For two torch modules, also a ``DataLoader``, a
        ``Dataset``, or a dict of keyword arguments.
    layers_a, layers_b : sequence of str or int, default=None
        Each model's layers, as the analyzer's ``layers``.
    pooling : {"auto", "mean", "first", "last", "flatten"} or callable, default="auto"
        As in the analyzer. "auto" is resolved for each model.
    max_samples : int or None, default=2500
        With more rows than this, a random subsample of this size is compared.
    random_state : int or RandomState, default=None
        Seeds the subsample.
    return_names : bool, default=False
        Whether to return the names of the layers too.

    Returns
    -------
    similarity : ndarray of shape (1 + n_layers_a, 1 + n_layers_b)
        Index 0 of each axis is the input, as in the analyzer.
    names_a, names_b : list of str
        The names of the rows and of the columns, if ``return_names`` is True.

    References
    ----------
    .. [1] Kornblith, Norouzi, Lee and Hinton (2019). Similarity of neural network
       representations revisited. ICML.
    .. [2] Song, Smola, Gretton, Bedo and Borgwardt (2012). Feature selection via
       dependence maximization. JMLR 13.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.decomposition import PCA
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skdeep.analysis import compute_layer_similarity
    >>> X = load_wine().data
    >>> compute_layer_similarity(PCA().fit(X), StandardScaler().fit(X), X).round(1)
    array([[1. , 0.5],
           [1. , 0.5]])
    """
    LAYER_SELECTION.check("layers_a", layers_a)
    LAYER_SELECTION.check("layers_b", layers_b)
    POOLING.check("pooling", pooling)
    (integer(MIN_ALIGNMENT_ROWS) | NONE).check("max_samples", max_samples)
    SEED.check("random_state", random_state)
    reader = _InputReader(model_a, max_samples, draw_seed(random_state))
    sample, inputs = reader.read_subsample(X)
    if isinstance(sample, Batches) and not is_torch_module(model_b):
        raise TypeError(
            f"Only a torch module accepts a {type(X).__name__} as X, but model_b is a "
            f"{type(model_b).__name__}. Pass an array."
        )
    names, reduced = [], []
    for model, keys in ((model_a, layers_a), (model_b, layers_b)):
        resolved = extraction.resolve_pooling(model, sample, keys, pooling)
        layers = extraction.extract_layers(model, sample, keys, resolved)
        matrices = _arrays.to_matrices(
            extraction.prepend_input(inputs, layers), inputs.shape[0]
        )
        names.append(list(matrices))
        for name, matrix in matrices.items():
            reduced.append(
                reduce_width(_arrays.validate_layer(name, matrix), center=True)
            )
    n_layers_a = len(names[0])
    similarity = compute_alignment_matrix(reduced)[:n_layers_a, n_layers_a:]
    return (similarity, *names) if return_names else similarity
