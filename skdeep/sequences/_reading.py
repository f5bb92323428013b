"""Read an alignment file as a matrix of letters."""

import gzip
import re
from collections import Counter
from collections.abc import Sequence
from io import StringIO
from os import PathLike
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

import numpy as np
lazy from Bio import SeqIO
lazy from Bio.AlignIO.StockholmIO import StockholmIterator

from skdeep._extras import require_extra
from skdeep._preprocessing.alphabet import GAP

_INVALID_CHARACTER = re.compile(r"[^A-Za-z.~*-]")
_REMOVE_INSERTIONS = str.maketrans("", "", ascii_lowercase + ".")
_MASK_INSERTIONS = str.maketrans(
    dict.fromkeys(ascii_lowercase, ".") | dict.fromkeys(ascii_uppercase + "~*", GAP)
)
_NORMALIZE = str.maketrans(ascii_lowercase + ".~", ascii_uppercase + 2 * GAP)
_REFERENCE_GAPS = ".-_~"  # in a Stockholm file's "#=GC RF" line


def read_alignment(path: str | PathLike[str]) -> np.ndarray:
    """Read a multiple sequence alignment. This requires the ``sequences`` extra.

    Insertions are removed where the format marks them:

    - In A2M and A3M, they are the lower-case letters and the dots.
    - In Stockholm, they are the columns that ``#=GC RF`` marks or, without that line,
      the columns whose letters are all lower case.
    - Aligned FASTA has none: case is ignored, and a dot is a gap.

    Parameters
    ----------
    path : str or path-like
        A FASTA, A2M, A3M or Stockholm file; gzipped if its name ends in ".gz". The
        format is inferred from the content.

    Returns
    -------
    ndarray of str, of shape (n_sequences, n_sites)
        Upper-case letters, and "-" for a gap, in the order of the file.

    Raises
    ------
    ValueError
        If the file is malformed or ragged. The message names the record.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from skdeep.sequences import read_alignment
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "family.a2m")
    ...     _ = path.write_text(">first\\nMKvL\\n>second\\nM-.I\\n")
    ...     read_alignment(path).tolist()
    [['M', 'K', 'L'], ['M', '-', 'I']]
    """
    require_extra("sequences", "Bio")
    path = Path(path)
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    # Biopython requires ASCII. Any other character is valid only in a description.
    with open_file(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        text = file.read().encode("ascii", "replace").decode().lstrip()
    try:
        if text.startswith("# STOCKHOLM"):
            letters = _parse_stockholm(text)
        else:
            is_a2m = bool({".a2m", ".a3m"} & {*map(str.lower, path.suffixes)})
            letters = _parse_fasta(text, is_a2m)
        if not letters.size:
            raise ValueError("Its records have no aligned sites.")
    except ValueError as error:
        raise ValueError(f"Cannot read the alignment {str(path)!r}. {error}") from None
    return letters


def _parse_fasta(text: str, is_a2m: bool) -> np.ndarray:
    # This dialect allows comment lines.
    records = SeqIO.parse(StringIO(text), "fasta-blast") if ">" in text else []
    pairs = [(record.id, str(record.seq)) for record in records]
    if not pairs:
        raise ValueError(
            "It has neither a FASTA record, which starts with '>', nor the header "
            "'# STOCKHOLM 1.0'."
        )
    names, sequences = zip(*pairs, strict=True)
    _check_characters(names, sequences)
    matches = [sequence.translate(_REMOVE_INSERTIONS) for sequence in sequences]
    if _has_insertions(sequences, matches, is_a2m):
        _check_lengths(names, matches, "sites besides its insertions")
        return _split_letters(matches)
    _check_lengths(names, sequences)
    return _split_letters(sequences)


def _has_insertions(
    sequences: Sequence[str], matches: Sequence[str], is_a2m: bool
) -> bool:
    """Whether lower case and dots mark insertions, unlike in a soft-masked FASTA."""
    text = "".join(sequences)
    if text == text.lower():
        return False
    if is_a2m or ("." in text and text != text.upper()):
        return True
    if outlier_count := len(_find_length_outliers(sequences)[1]):
        return len(_find_length_outliers(matches)[1]) < outlier_count
    return len({sequence.translate(_MASK_INSERTIONS) for sequence in sequences}) == 1


def _parse_stockholm(text: str) -> np.ndarray:
    parser = StockholmIterator(StringIO(text.expandtabs(1)))
    try:
        alignments = list(parser)
    except AssertionError:
        raise ValueError("It has a record after the terminator '//'.") from None
    finally:  # Biopython's errors for these do not name the record
        parsed = getattr(parser, "sequences", {})
        names, sequences = list(parsed), list(parsed.values())
        _check_characters(names, sequences)
        _check_lengths(names, sequences)
    if len(alignments) != 1:
        raise ValueError(f"It must hold one alignment, but has {len(alignments)}.")
    if "\n//" not in text:
        raise ValueError("It lacks the terminator '//', and may be truncated.")
    letters = _split_letters(sequences)
    if reference := alignments[0].column_annotations.get("reference_annotation"):
        return letters[:, [mark not in _REFERENCE_GAPS for mark in reference]]
    is_insertion = np.array(
        ["".join(column).islower() for column in zip(*sequences, strict=True)]
    )
    is_lower_case = "".join(sequences).islower()
    return letters if is_lower_case else letters[:, ~is_insertion]


def _check_characters(names: Sequence[str], sequences: Sequence[str]) -> None:
    for number, (name, sequence) in enumerate(zip(names, sequences, strict=True), 1):
        if match := _INVALID_CHARACTER.search(sequence):
            raise ValueError(
                f"Record {number}, {name!r}, has {match[0]!r} at position "
                f"{match.end()}, which is neither a letter nor a gap."
            )


def _find_length_outliers(sequences: Sequence[str]) -> tuple[int, list[int]]:
    """Return the most common length, and the indices of the sequences of another."""
    counts = Counter(map(len, sequences))
    expected = max(counts, key=counts.__getitem__, default=0)
    return expected, [i for i, each in enumerate(sequences) if len(each) != expected]


def _check_lengths(
    names: Sequence[str], sequences: Sequence[str], unit: str = "sites"
) -> None:
    expected, outliers = _find_length_outliers(sequences)
    if outliers:
        index = outliers[0]
        raise ValueError(
            f"Record {index + 1}, {names[index]!r}, has {len(sequences[index])} "
            f"{unit}, but {len(sequences) - len(outliers)} of the {len(sequences)} "
            f"records have {expected}. The sequences must be aligned."
        )


def _split_letters(sequences: Sequence[str]) -> np.ndarray:
    text = "".join(sequences).translate(_NORMALIZE)
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.uint32)
    return codes.view("U1").reshape(len(sequences), -1)
