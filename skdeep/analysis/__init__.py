"""Layer-wise kernel PCA analysis of the representations of any model."""

from skdeep.analysis._analyzer import LayerwiseKernelAnalyzer
from skdeep.analysis._comparison import compute_layer_similarity

__all__ = ["LayerwiseKernelAnalyzer", "compute_layer_similarity"]
