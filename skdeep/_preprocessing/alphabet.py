"""Recognize a protein alignment, and give all of its sites the same alphabet."""

from collections.abc import Sequence
from string import ascii_uppercase

from skdeep._preprocessing.schema import Column

GAP = "-"
AMINO_ACIDS = frozenset("ACDEFGHIKLMNPQRSTVWY")
_SYMBOLS = frozenset(ascii_uppercase + GAP + ".*")
# Narrower tables, and those with fewer letters, may hold grades, answers or bases.
_MIN_SITE_COUNT, _MIN_AMINO_ACID_COUNT = 8, 15


def count_protein_letters(columns: Sequence[Column], types: Sequence[str]) -> int:
    """Return the size of a protein alignment's alphabet; 0 for any other table."""
    if len(columns) < _MIN_SITE_COUNT or set(types) != {"categorical"}:
        return 0
    alphabet = columns[0].categories or []
    is_shared = all(column.categories == alphabet for column in columns)
    return len(alphabet) if is_shared and AMINO_ACIDS.issubset(alphabet) else 0


def share_alphabet(columns: list[Column]) -> list[Column]:
    """Return the columns, each with all letters if they are a protein alignment."""
    if len(columns) < _MIN_SITE_COUNT or any(
        column.categories is None or column.is_ordered for column in columns
    ):
        return columns
    letters = {letter for column in columns for letter in column.categories or []}
    if letters - _SYMBOLS or len(letters & AMINO_ACIDS) < _MIN_AMINO_ACID_COUNT:
        return columns
    alphabet = sorted(letters | AMINO_ACIDS)
    return [_set_categories(column, alphabet) for column in columns]


def _set_categories(column: Column, alphabet: list[str]) -> Column:
    if declared := column.declared_categories:  # a sample's dtype must list them all
        declared = [*dict.fromkeys(declared + alphabet)]
    return column._replace(categories=alphabet, declared_categories=declared)
