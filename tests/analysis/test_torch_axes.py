"""Pooling finds the channel axis and the padding, or raises an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from skdeep import LayerwiseKernelAnalyzer

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

Y = np.arange(8) % 2
LENGTHS = [5, 2, 3, 5, 1, 4, 2, 3]
MASK = torch.arange(5) < torch.tensor(LENGTHS)[:, None]


@pytest.fixture(autouse=True)
def _seed_and_disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class Network(nn.Module):
    """Layers with four units, which ``function`` combines."""

    def __init__(self, function):
        super().__init__()
        self.function, self.embedding = function, nn.Embedding(9, 4)
        self.conv, self.linear = nn.Conv2d(4, 4, 3, padding=1), nn.Linear(4, 4)
        self.causal, self.token = (
            nn.Conv1d(4, 4, 3, padding=2),
            nn.Parameter(torch.ones(4)),
        )

    def forward(self, x, attention_mask=None):
        return self.function(self, x)


def extract_output(model, X, pooling="mean", layers=("output",)):
    analyzer = LayerwiseKernelAnalyzer.from_estimator(
        model, X, Y, layers=layers, pooling=pooling, kernels=["linear"]
    )
    rows = analyzer._read_input(X, None, reset=False)[0]
    (features,) = analyzer._extract_layer(rows, -1).values()
    return features


def run_convnext_block(self, x):
    x = self.conv(x)
    return x + self.linear(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def run_mixer_block(self, x):
    x = self.linear(x[:, 0])
    return self.linear(x.mT).mT + x


@pytest.mark.parametrize(
    ("function", "positions"),
    [
        (run_convnext_block, (2, 3)),
        (lambda self, x: self.conv(x).permute(0, 2, 3, 1).contiguous(), (1, 2)),
        (lambda self, x: self.conv(x).transpose(1, 2), (1, 3)),
        (lambda self, x: self.conv(x).mean(2, keepdim=True).flatten(2).mT, 1),
        (lambda self, x: self.conv(x).repeat(1, 2, 1, 1)[:, :, :2], (2, 3)),
        (lambda self, x: self.conv(x).chunk(2, 1)[0], (2, 3)),
        (lambda self, x: self.linear(x[:, 0]).mT.relu(), 2),
        (lambda self, x: x @ self.linear.weight, (1, 2)),
        (run_mixer_block, 1),
    ],
)
def test_channels_are_found_among_axes_of_equal_size(function, positions):
    model, X = Network(function), torch.randn(8, 4, 4, 4)
    assert_allclose(extract_output(model, X), model(X).mean(positions), atol=1e-6)


def test_unknown_channel_axis_raises_unless_pooling_is_explicit():
    model = Network(lambda self, x: torch.einsum("bchw->bhwc", self.conv(x)))
    X = torch.randn(8, 4, 4, 4)
    with pytest.raises(ValueError, match=r"channel axis of layer 'output'.*callable"):
        extract_output(model, X)
    pooled = extract_output(model, X, lambda output: output.mean((1, 2)))
    assert_allclose(pooled, model(X).mean((1, 2)), atol=1e-6)


def append_padding_ids(self, ids):
    return self.embedding(torch.cat([ids, torch.full((len(ids), 5), 1)], dim=-1))


def prepend_class_token(self, ids):
    return torch.cat([self.token.expand(len(ids), 1, 4), self.embedding(ids)], 1)


@pytest.mark.parametrize("has_mask", [True, False])
@pytest.mark.parametrize(
    ("function", "n_added_tokens"),
    [
        (lambda self, ids: self.embedding(F.pad(ids, (0, 3), value=1)), 0),
        (lambda self, ids: self.linear(F.pad(self.embedding(ids), (0, 0, 0, 3))), 0),
        (append_padding_ids, 0),
        (prepend_class_token, 1),
        (lambda self, ids: F.pad(prepend_class_token(self, ids), (0, 0, 0, 2)), 1),
        (lambda self, ids: self.embedding(F.pad(ids, (1, 0), value=2)), 1),
    ],
)
def test_internal_padding_is_excluded(function, n_added_tokens, has_mask):
    model, ids = Network(function), torch.randint(2, 9, (8, 5))
    X = {"x": ids, "attention_mask": MASK} if has_mask else ids
    lengths = np.add(LENGTHS if has_mask else [5] * 8, n_added_tokens)
    expected = [row[:n].mean(0) for row, n in zip(model(ids), lengths, strict=True)]
    assert_allclose(extract_output(model, X), torch.stack(expected), atol=1e-6)


def test_padding_is_excluded_after_convolution_lengthens_sequence():
    model = Network(lambda self, ids: self.causal(self.embedding(ids).mT))
    ids = torch.randint(9, (8, 5))
    expected = [
        row[:, : n + 2].mean(1) for row, n in zip(model(ids), LENGTHS, strict=True)
    ]
    pooled = extract_output(model, {"x": ids, "attention_mask": MASK})
    assert_allclose(pooled, torch.stack(expected), atol=1e-6)


def test_unknown_padding_raises_unless_sequences_are_unpadded():
    model = Network(lambda self, ids: self.embedding(ids).repeat_interleave(2, 1))
    ids = torch.randint(9, (8, 5))
    with pytest.raises(ValueError, match=r"padded positions of layer.*unpadded"):
        extract_output(model, {"x": ids, "attention_mask": MASK})
    rows = [row[:n] for row, n in zip(ids, LENGTHS, strict=True)]
    expected = torch.stack([model.embedding(row).mean(0) for row in rows])
    pooled = extract_output(model, {"x": [row.tolist() for row in rows]})
    assert_allclose(pooled, expected, atol=1e-6)


@pytest.mark.parametrize("pooling", ["auto", "mean", "first", "flatten"])
@pytest.mark.parametrize("wrap", [lambda step: step, FrozenEstimator])
def test_module_in_pipeline_is_pooled_like_bare_module(pooling, wrap):
    blocks = [nn.TransformerEncoderLayer(4, 1, 4, batch_first=True) for _ in "ab"]
    module, X = nn.Sequential(*blocks), torch.randn(8, 3, 4).numpy()
    pipeline = Pipeline(
        [("double", FunctionTransformer(lambda X: 2 * X)), ("module", module)]
    )
    assert_allclose(
        extract_output(wrap(pipeline), X, pooling, layers=None),
        extract_output(module, 2 * X, pooling, layers=None),
    )
