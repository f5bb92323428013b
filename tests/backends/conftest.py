"""Fixtures for each optimized backend, in float32 and float64."""

import numpy as np
import pytest

from skdeep._backends import make_backend


@pytest.fixture(scope="module", params=["cpu", "torch", "cuda"])
def device(request):
    if request.param != "cpu":
        torch = pytest.importorskip("torch")
        if request.param == "cuda" and not torch.cuda.is_available():
            pytest.skip("no GPU")
    return request.param


@pytest.fixture(scope="module", params=[np.float32, np.float64])
def backend(request, device):
    return make_backend(device, request.param)
