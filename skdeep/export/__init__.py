"""Convert fitted models to torch modules and ONNX graphs."""

from skdeep.export._api import to_onnx, to_torch

__all__ = ["to_onnx", "to_torch"]
