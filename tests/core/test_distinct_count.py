"""The sketch that estimates the number of distinct rows over many chunks."""

import numpy as np
import pytest
from scipy import sparse

from skdeep._preprocessing.hashing import estimate_distinct_count, update_sketch


@pytest.mark.parametrize("row_count", [1, 100, 3000, 50_000])
def test_duplicates_count_once_in_dense_and_sparse_input(row_count):
    X = np.random.default_rng(row_count).random((row_count, 50)) < 0.4
    sketch = None
    for chunk in np.array_split(X, min(row_count, 7)) * 2:
        sketch = update_sketch(sketch, chunk)
    assert estimate_distinct_count(sketch) == pytest.approx(row_count, rel=0.2)
    sparse_sketch = update_sketch(None, sparse.csr_array(X, dtype=np.float32))
    np.testing.assert_array_equal(sparse_sketch, sketch)
