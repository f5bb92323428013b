"""Constraints on parameter values, and limits on array sizes."""

from collections.abc import Callable, Sequence
from math import inf
from numbers import Integral, Real
from typing import NamedTuple, TypeIs

import numpy as np
from sklearn.utils import check_random_state

from skdeep._typing import Seed

MAX_COUNT = 10_000_000  # units in a layer, epochs, chains or steps
MAX_ENTRIES = 500_000_000  # weights in a model, or entries in an array of states

type Constraints = frozendict[str, Constraint]  # by parameter name


class Constraint(NamedTuple):
    """The set of valid values of a parameter. ``|`` gives the union of two."""

    accepts: Callable[[object], bool]
    description: str

    def __or__(self, other: Constraint) -> Constraint:
        return Constraint(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.description} or {other.description}",
        )

    def check(self, name: str, value: object) -> None:
        """Raise a ValueError that names the parameter if ``value`` is invalid."""
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.description}, got {value!r}.")


def integer(low: int, high: float = inf) -> Constraint:
    """Accept integers in the closed interval from ``low`` to ``high``."""
    return Constraint(
        lambda value: isinstance(value, Integral) and low <= int(value) <= high,
        f"an integer >= {low}" if high == inf else f"an integer in [{low}, {high:,}]",
    )


def real(low: float, high: float = inf, brackets: str = "[)") -> Constraint:
    """Accept numbers in an interval that is open or closed as ``brackets`` shows."""
    endpoints = zip((low, high), brackets, strict=True)
    closed = [endpoint for endpoint, bracket in endpoints if bracket in "[]"]
    return Constraint(
        lambda value: (
            isinstance(value, Real) and (low < float(value) < high or value in closed)
        ),
        f"a number in {brackets[0]}{low}, {high}{brackets[1]}",
    )


def one_of(*options: str | None) -> Constraint:
    """Accept the given strings, and None if it is among them."""
    return Constraint(
        lambda value: isinstance(value, str | None) and value in options,
        " or ".join(map(repr, options)),
    )


def is_sequence(value: object) -> TypeIs[Sequence[object]]:
    """Whether ``value`` is a list, a tuple, a range or a one-dimensional array."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def sequence_of(item: Constraint) -> Constraint:
    """Accept non-empty sequences whose items all satisfy ``item``."""
    return Constraint(
        lambda value: (
            is_sequence(value) and len(value) > 0 and all(map(item.accepts, value))
        ),
        f"a non-empty sequence, each item {item.description}",
    )


AUTO, NONE = one_of("auto"), one_of(None)
POSITIVE_COUNT, NONNEGATIVE_COUNT = integer(1, MAX_COUNT), integer(0, MAX_COUNT)
POSITIVE_REAL, FRACTION = real(0, brackets="()"), real(0, 1)
BOOLEAN = Constraint(lambda value: isinstance(value, bool | np.bool_), "a bool")
_RANDOM_STATE = Constraint(
    lambda value: isinstance(value, np.random.RandomState), "a RandomState"
)
SEED = integer(0, 2**32 - 1) | _RANDOM_STATE | NONE


def draw_seed(random_state: Seed) -> int:
    """Draw the integer that seeds all random number streams of one call."""
    SEED.check("random_state", random_state)
    return int(check_random_state(random_state).randint(2**31))


def check_size(entry_count: int, subject: str) -> None:
    """Raise a ValueError that names ``subject`` if it needs too large an array."""
    if entry_count > MAX_ENTRIES:
        raise ValueError(
            f"{subject} would require {entry_count:,} array entries, above the limit "
            f"of {MAX_ENTRIES:,}."
        )
