"""Type aliases that are used throughout the package."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix, sparray, spmatrix

type Auto = Literal["auto"]
type MatrixLike = ArrayLike | sparray | spmatrix  # input before validation
type Matrix = np.ndarray | csr_array | csr_matrix  # input after validation
type Seed = int | np.random.RandomState | None
type PerLayer[Value] = Value | Sequence[Value]  # a sequence only in a stack of RBMs
type Attributes = dict[str, object]  # an estimator's attributes, by name
