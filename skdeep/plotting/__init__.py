"""Displays of a model's filters, layers, training history and samples."""

from skdeep.plotting._images import FilterDisplay, ImageGridDisplay
from skdeep.plotting._layer_curves import ErrorCurveDisplay, LayerAreaDisplay
from skdeep.plotting._matrices import CovarianceDisplay, LayerSimilarityDisplay
from skdeep.plotting._sequences import ContactMapDisplay, MutationScanDisplay
from skdeep.plotting._training_curve import TrainingCurveDisplay
from skdeep.plotting._unit_weights import SequenceLogoDisplay, UnitWeightsDisplay

__all__ = [
    "ContactMapDisplay",
    "CovarianceDisplay",
    "ErrorCurveDisplay",
    "FilterDisplay",
    "ImageGridDisplay",
    "LayerAreaDisplay",
    "LayerSimilarityDisplay",
    "MutationScanDisplay",
    "SequenceLogoDisplay",
    "TrainingCurveDisplay",
    "UnitWeightsDisplay",
]
