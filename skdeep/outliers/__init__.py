"""Detection of abnormal rows and cells."""

from skdeep.outliers._detector import BoltzmannOutlierDetector

__all__ = ["BoltzmannOutlierDetector"]
