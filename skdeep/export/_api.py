"""The public export functions, which import their target's library on first use."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
lazy import onnx
lazy import torch

from skdeep._base.estimator import Estimator
from skdeep._extras import require_extra
from skdeep._typing import MatrixLike
from skdeep.export._models import METHODS
lazy from skdeep.export import _onnx, _torch


def to_torch(model: BaseEstimator, *, method: str = "auto") -> torch.nn.Module:
    """Convert a fitted model to a trainable torch module.

    The module includes the input scaling and clipping, which are not trained. Its
    parameters are copies of the model's weights. It requires the ``torch`` extra.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        An RBM, ``DBN``, ``DBMFeedForward``, predictor or autoencoder. A Pipeline may
        also contain scikit-learn's ``StandardScaler``, ``MinMaxScaler``,
        ``LogisticRegression``, ``LinearRegression`` and ``Ridge``.
    method : str, default="auto"
        The method that the module computes. "auto" is "predict_proba" for a
        classifier, "predict" for a regressor, and otherwise "transform". A classifier
        also has "predict_log_proba", and the autoencoder "inverse_transform".

    Returns
    -------
    module : torch.nn.Module
        It maps a tensor of shape (n_samples, n_features) to a tensor of the same
        floating-point dtype.
    """
    require_extra("torch", "torch")
    return _torch.convert_estimator(_unwrap_estimator(model), method)


def to_onnx(model: BaseEstimator, X: MatrixLike, **options: Any) -> onnx.ModelProto:
    """Convert a fitted model or Pipeline to ONNX, through skl2onnx.

    The graph includes the input scaling and clipping. It requires the ``onnx`` extra.

    Parameters
    ----------
    model : fitted estimator or Pipeline
        An RBM, ``DBN``, ``DBMFeedForward``, predictor or autoencoder, alone or among
        any steps that skl2onnx converts.
    X : array-like or data frame of shape (n_samples, n_features)
        Rows that define the graph's inputs. An array gives the one input "X". A data
        frame gives an input of shape (n_samples, 1) for each column.
    **options
        Passed to ``skl2onnx.to_onnx``, such as ``target_opset``.

    Returns
    -------
    graph : onnx.ModelProto
        Its outputs are a classifier's labels and probabilities, or else the matrix of
        predictions or features.
    """
    require_extra("onnx", "onnx", "skl2onnx")
    model = _unwrap_estimator(model)
    # The graph reads columns by position, so the model checks their names and count.
    predict = getattr(model, "predict", None) or model.transform
    predict(_safe_indexing(X, [0]))
    return _onnx.convert_estimator(model, X, options)


def _unwrap_estimator(model: Any) -> Any:
    """Replace each frozen estimator or search by its model, and drop skipped steps."""
    if isinstance(model, FrozenEstimator):
        return _unwrap_estimator(model.estimator)
    if hasattr(model, "best_estimator_"):
        return _unwrap_estimator(model.best_estimator_)
    if isinstance(model, Pipeline):
        steps = [
            (name, _unwrap_estimator(step))
            for name, step in model.steps
            if step not in (None, "passthrough")
        ]
        # skl2onnx's options can identify a Pipeline by its id.
        return model if steps == model.steps else Pipeline(steps)
    if isinstance(model, Estimator) and type(model) not in METHODS:
        raise TypeError(
            f"{type(model).__name__} cannot be exported, because it is not known to be "
            f"one feed-forward pass. These are: {[cls.__name__ for cls in METHODS]}."
        )
    return model
