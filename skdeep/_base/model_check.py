"""Validate the estimator that a function of its likelihood is given."""

import numpy as np

from skdeep._base.fitted_model import FittedModel
from skdeep._base.generative import GenerativeMixin
from skdeep._base.model import get_fitted_model
from skdeep._base.objective import check_has_likelihood


def check_likelihood_model(model: object, subject: str) -> FittedModel:
    """Return the fitted view of ``model``. ``subject`` names the caller in an error."""
    if not isinstance(model, GenerativeMixin):
        raise TypeError(
            "Expected a BernoulliRBM, GaussianRBM, RBM, DBN or DBM, got "
            f"{type(model).__name__}."
        )
    fitted = get_fitted_model(model)
    check_has_likelihood(model, subject, ValueError)
    arrays = (a for part in fitted.parameters for a in [*part.weights, *part.biases])
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("The model's weights or intercepts contain NaN or infinity.")
    return fitted
