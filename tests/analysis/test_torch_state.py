"""An analysis leaves a torch module exactly as it was."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdeep import LayerwiseKernelAnalyzer

torch = pytest.importorskip("torch")
nn = torch.nn

analyze_module = partial(LayerwiseKernelAnalyzer.from_estimator, kernels=["linear"])
X = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
Y = np.arange(40) % 2


class StatefulModule(nn.Module):
    def __init__(self, mutate):
        super().__init__()
        self.mutate, self.linear = mutate, nn.Linear(3, 3)
        self.frequency, self.max_length = nn.Buffer(torch.ones(1)), 1
        self.history, self.cache = [], SimpleNamespace(entries={"scale": 1})
        self.tensor, self.array = torch.ones(3), np.ones(1)
        self.generator = torch.Generator()

    def forward(self, x):
        scale = self.frequency * self.max_length * self.cache.entries["scale"]
        scale = scale * self.tensor * self.array.item() * getattr(self, "added", 1)
        noise = torch.rand(
            1, generator=torch.Generator().set_state(self.generator.get_state())
        )
        output = self.linear(x) * scale + len(self.history) + noise
        self.mutate(self)
        return output


def grow_rotary_cache(module):
    module.register_buffer("frequency", module.frequency / 2)
    module.max_length += 5


MUTATIONS = {
    "buffer and attribute": grow_rotary_cache,
    "new attribute": lambda module: setattr(module, "added", 2),
    "new buffer": lambda module: module.register_buffer("added", torch.tensor(2)),
    "submodule": lambda module: setattr(module, "linear", nn.Linear(3, 3)),
    "list": lambda module: module.history.append(1),
    "nested object": lambda module: module.cache.entries.update(scale=2),
    "tensor": lambda module: module.tensor.__imul__(2),
    "array": lambda module: module.array.fill(2),
    "generator": lambda module: torch.rand(1, generator=module.generator),
    "parameter view": lambda module: module.linear.weight.data[0].add_(1),
    "parameter item": lambda module: module.linear.bias.__setitem__(0, 9),
    "parameter output": lambda module: torch.exp(module.tensor, out=module.linear.bias),
    "parameter data": lambda module: setattr(module.linear.bias, "data", torch.ones(3)),
}


@pytest.mark.parametrize("mutate", MUTATIONS.values(), ids=MUTATIONS)
def test_self_modifying_module_is_restored_after_every_batch(mutate):
    module = StatefulModule(lambda module: None)
    expected, parameters = module(torch.tensor(X)).detach(), list(module.parameters())
    module.mutate = mutate
    analyzer = analyze_module(module, X, Y, layers=["output"])
    analyzer.best_layer_ = 1
    assert_allclose(analyzer.transform(X), expected, atol=1e-5)
    assert all(a is b for a, b in zip(parameters, module.parameters(), strict=True))
    module.mutate = lambda module: None
    assert torch.equal(module(torch.tensor(X)), expected)


def test_embedding_with_max_norm_keeps_its_weights():
    module = nn.Embedding(5, 4, max_norm=0.1)
    expected = module.weight.detach().clone()
    analyze_module(module, np.arange(80).reshape(40, 2) % 5, Y)
    assert torch.equal(module.weight, expected)


def test_uninitialized_lazy_module_raises():
    module = nn.LazyLinear(2)
    with pytest.raises(ValueError, match="Call the module on one batch"):
        analyze_module(module, X, Y)
    assert module.has_uninitialized_params()


def test_threads_can_analyze_one_module():
    module = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(), nn.ReLU())
    expected = analyze_module(module, X, Y).prediction_errors_
    with ThreadPoolExecutor(3) as pool:
        for analyzer in pool.map(lambda _: analyze_module(module, X, Y), range(6)):
            assert_allclose(analyzer.prediction_errors_, expected)
    assert all(submodule.training for submodule in module.modules())
