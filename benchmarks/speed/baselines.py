"""Train an RBM with each implementation, on its preferred input format."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import learnergy.models.bernoulli
import numpy as np
import pandas as pd
import torch
from sklearn import neural_network

from benchmarks.measurement import measure_repeatedly
from benchmarks.speed import torch_loops
from benchmarks.speed.comparison import BFLOAT16, LEARNERGY, SCIKIT_LEARN, SKDEEP, TORCH
from benchmarks.weights import build_rbm, convert_sklearn_rbm
from skdeep import RBM, BernoulliRBM

LEARNING_RATE = 0.05  # shared by all implementations; affects quality but not time
# One Gibbs sweep per update and no validation split, matching the baselines' work.
EQUAL_WORK_PARAMS: dict[str, Any] = {
    "n_gibbs_steps": 1,
    "n_trials": 1,
    "early_stopping": False,
}


def to_device_tensor(array: np.ndarray, device: str) -> torch.Tensor:
    """Return an array as float32 on a device."""
    return torch.as_tensor(np.ascontiguousarray(array, np.float32), device=device)


def fit_scikit_learn(
    X: Any, n_hidden: int, batch_size: int, n_epochs: int, rate: float = LEARNING_RATE
) -> BernoulliRBM:
    """Train scikit-learn's RBM, in the precision of X."""
    model = neural_network.BernoulliRBM(
        n_hidden,
        learning_rate=rate,
        batch_size=batch_size,
        n_iter=n_epochs,
        random_state=0,
    )
    return convert_sklearn_rbm(model.fit(X))


def fit_skdeep(
    X: Any,
    n_hidden: int,
    batch_size: int,
    n_epochs: int,
    rate: float = LEARNING_RATE,
    *,
    device: str,
) -> Any:
    """Train skdeep's RBM for exactly ``n_epochs``."""
    model_class = RBM if isinstance(X, pd.DataFrame) else BernoulliRBM
    model = model_class(
        n_hidden, batch_size=batch_size, n_iter=n_epochs, learning_rate=rate
    )
    return model.set_params(device=device, random_state=0, **EQUAL_WORK_PARAMS).fit(X)


def _fit_torch(
    X: torch.Tensor,
    n_hidden: int,
    batch_size: int,
    n_epochs: int,
    rate: float = LEARNING_RATE,
) -> BernoulliRBM:
    return build_rbm(*torch_loops.fit_rbm(X, n_hidden, batch_size, n_epochs, rate))


def _fit_learnergy(
    X: torch.Tensor,
    n_hidden: int,
    batch_size: int,
    n_epochs: int,
    rate: float = LEARNING_RATE,
) -> BernoulliRBM:
    torch.manual_seed(0)
    model = learnergy.models.bernoulli.RBM(
        X.shape[1], n_hidden, learning_rate=rate, use_gpu=X.is_cuda
    )
    model.fit(torch.utils.data.TensorDataset(X, X[:, 0]), batch_size, n_epochs)
    return build_rbm(model.W, model.a, model.b)


def build_trainers(
    skdeep_input: Any, baseline_input: np.ndarray, device: str
) -> dict[str, Callable]:
    """Return each implementation's ``fit(n_hidden, batch_size, n_epochs, rate)``."""
    on_device = to_device_tensor(baseline_input, device)
    return {
        SKDEEP: partial(fit_skdeep, skdeep_input, device=device),
        SCIKIT_LEARN: partial(fit_scikit_learn, baseline_input),
        TORCH: partial(_fit_torch, on_device),
        BFLOAT16: partial(_fit_torch, on_device.bfloat16()),
        LEARNERGY: partial(_fit_learnergy, on_device),
    }


@cache
def select_faster_precision(device: str) -> tuple[str, torch.dtype]:
    """Return the name and the dtype of the torch loop with the faster matmul."""
    left = torch.ones(100, 400, device=device)
    right = torch.ones(400, 400, device=device)

    def time_matmul(dtype: torch.dtype) -> float:
        factors = left.to(dtype), right.to(dtype)
        return measure_repeatedly(lambda: torch.mm(*factors)[0, 0].item(), 0.1).seconds

    loops = [(TORCH, torch.float32), (BFLOAT16, torch.bfloat16)]
    return min(loops, key=lambda loop: time_matmul(loop[1]))
