"""Protein, RNA and DNA alignments: files, weights, mutation scans and contacts."""

from skdeep.sequences._couplings import compute_couplings, predict_contacts
from skdeep.sequences._mutations import score_mutations
from skdeep.sequences._reading import read_alignment
from skdeep.sequences._sites import get_alphabet
from skdeep.sequences._weights import compute_sequence_weights

__all__ = [
    "compute_couplings",
    "compute_sequence_weights",
    "get_alphabet",
    "predict_contacts",
    "read_alignment",
    "score_mutations",
]
