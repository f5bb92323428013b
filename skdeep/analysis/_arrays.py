"""Convert array-likes and tensors to validated matrices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing, check_array

from skdeep._preprocessing.cells import as_frame
from skdeep._typing import Matrix


def convert_tensor(values: Any) -> Any:
    """Convert a torch tensor to a NumPy array; return other values unchanged."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    # NumPy has no bfloat16.
    is_half_precision = values.is_floating_point() and values.element_size() < 4
    return (values.float() if is_half_precision else values).numpy()


def select_rows(X: Any, indices: NDArray) -> Any:
    """Return the rows at ascending ``indices``, without copying if all are selected."""
    if len(indices) == X.shape[0]:
        return X
    return X[indices] if as_frame(X) is None else _safe_indexing(X, indices)


def to_matrix(values: Any) -> Matrix:
    """Return a 2-D array or a CSR matrix with one flattened row per sample."""
    if issparse(values):
        return values.tocsr()
    values = np.atleast_1d(np.asarray(convert_tensor(values)))
    return values.reshape(len(values), np.prod(values.shape[1:], dtype=int))


def to_matrices(layers: Mapping[str, Any], n_rows: int) -> dict[str, Matrix]:
    """Convert each layer to a matrix, and check that it has ``n_rows`` rows."""
    matrices = {name: to_matrix(layer) for name, layer in layers.items()}
    for name, matrix in matrices.items():
        if matrix.shape[0] != n_rows:
            raise ValueError(
                f"Layer {name!r} has {matrix.shape[0]} rows for {n_rows} samples."
            )
    return matrices


def validate_layer(name: str, layer: Matrix) -> Matrix:
    """Return the layer as a matrix of finite numbers, or raise a ValueError."""
    if not isinstance(layer, np.ndarray):
        # Empty columns do not affect any kernel, and can be most of a sparse matrix.
        layer = layer[:, np.union1d(layer.indices, [0])]
    try:
        return check_array(layer, accept_sparse="csr")
    except ValueError as error:
        raise ValueError(f"Cannot analyze layer {name!r}: {error}") from error
