"""The description of a table's columns, in values that can be saved."""

from typing import Any, Literal, NamedTuple

import numpy as np

# How a column's cells are converted to floats. A category is read as its index, and a
# date, datetime or duration in seconds.
type Kind = Literal[
    "float", "integer", "boolean", "decimal", "category", "date", "datetime", "duration"
]

TEMPORAL_DTYPES = frozendict(date="M8[us]", datetime="M8[us]", duration="m8[us]")
MAX_CATEGORY_COUNT = 1000
UNKNOWN_CATEGORY = -1.0  # the index of a category that training did not see


class Column(NamedTuple):
    """A column of a data frame, or of an array that is not purely numeric."""

    name: Any  # pandas accepts any hashable value
    dtype: str  # see `dtypes.serialize_dtype`; empty to infer it from the values
    kind: Kind = "float"
    bounds: tuple[float, float] = (np.nan, np.nan)  # of the training values
    categories: list | None = None  # those in use, if the kind is "category"
    declared_categories: list | None = None  # of a dtype that lists them
    is_ordered: bool = False
    decimals: int = 0  # the fractional digits of a decimal, or of a number of seconds
    has_time_zone: bool = False

    @property
    def is_number(self) -> bool:
        """Whether a float can replace each cell, unlike a category or a date."""
        return self.kind != "category" and self.kind not in TEMPORAL_DTYPES
