"""Layers of torch modules, against manually computed submodule outputs."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skdeep import LayerwiseKernelAnalyzer
from skdeep.analysis._extraction.torch import data_loading

torch = pytest.importorskip("torch")
nn, F, data = torch.nn, torch.nn.functional, torch.utils.data

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")

FAST_PARAMS = {"kernels": ["linear"], "random_state": 0}
analyze_module = partial(LayerwiseKernelAnalyzer.from_estimator, **FAST_PARAMS)
RNG = np.random.default_rng(0)
Y = np.arange(40) % 3
SENTENCES = [RNG.integers(1, 20, size).tolist() for size in RNG.integers(1, 9, 40)]
POOLINGS = {
    "mean": lambda tokens: tokens.mean(0),
    "first": lambda tokens: tokens[0],
    "last": lambda tokens: tokens[-1],
    "flatten": lambda tokens: F.pad(tokens, (0, 0, 0, 8 - len(tokens))).flatten(),
}


@pytest.fixture(autouse=True)
def _seed_and_disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


class FunctionalModule(nn.Module):
    """A module whose forward pass is a function of its named children."""

    def __init__(self, forward_function, **submodules):
        super().__init__()
        self.forward_function = forward_function
        for name, submodule in submodules.items():
            self.add_module(name, submodule)

    def forward(self, *inputs, **keywords):
        return self.forward_function(self, *inputs, **keywords)


class Block(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return {"loss": x.sum(), "weights": x * 0, "hidden": x + self.inner(x).tanh()}


def build_encoder(batch_first=True):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
    return nn.TransformerEncoder(layer, 2)


class TextEncoder(nn.Module):
    """A transformer with absolute positions that accepts a tokenizer's output."""

    def __init__(self):
        super().__init__()
        self.token_embedding, self.position_embedding = (
            nn.Embedding(21, 8),
            nn.Embedding(16, 8),
        )
        self.encoder = build_encoder()

    def embed(self, ids):
        return (
            self.token_embedding(ids) + self.position_embedding.weight[: ids.shape[1]]
        )

    def forward(self, input_ids, attention_mask):
        padding = attention_mask == 0
        return self.encoder(self.embed(input_ids), src_key_padding_mask=padding)

    def compute_expected_layers(self, pooling="mean"):
        self.eval()
        states = [self.embed(torch.tensor([sequence])) for sequence in SENTENCES]
        layers = {}
        for depth, layer in enumerate(self.encoder.layers):
            states = [layer(sequence) for sequence in states]
            rows = [POOLINGS[pooling](sequence[0]) for sequence in states]
            layers[f"encoder.layers.{depth}"] = torch.stack(rows)
        return layers


def pad_sentences(sentences, extra_padding=0, pad_left=False, pad=0):
    length = max(map(len, sentences)) + extra_padding
    ids = torch.full((len(sentences), length), pad)
    for row, sequence in zip(ids, sentences, strict=True):
        row[length - len(sequence) if pad_left else 0 :][: len(sequence)] = (
            torch.tensor(sequence)
        )
    return {"input_ids": ids, "attention_mask": (ids != pad).long()}


def assert_layers_match(analyzer, layers, y=Y, atol=1e-4):
    expected = LayerwiseKernelAnalyzer.from_layers(layers, y, **FAST_PARAMS)
    assert analyzer.layer_names_ == ["input", *layers]
    assert_allclose(
        analyzer.prediction_errors_[1:], expected.prediction_errors_, atol=atol
    )
    assert_allclose(analyzer.probe_error_[1:], expected.probe_error_, atol=atol)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooling_ignores_padding(pooling):
    model = TextEncoder()
    analyzer = analyze_module(model, pad_sentences(SENTENCES, 3), Y, pooling=pooling)
    assert_layers_match(analyzer, model.compute_expected_layers(pooling))


def test_callable_pooling_receives_unpadded_tensors():
    model = TextEncoder()
    analyzer = analyze_module(
        model, pad_sentences(SENTENCES), Y, pooling=lambda h: h.flip(1)[:, 0]
    )
    assert_layers_match(analyzer, model.compute_expected_layers("last"))
    with pytest.raises(ValueError, match="keep the first axis"):
        analyze_module(
            model, pad_sentences(SENTENCES), Y, pooling=lambda h: h.mean((0, 1))
        )


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 40), st.integers(0, 5), st.booleans(), st.booleans())
def test_results_are_invariant_to_batching_padding_and_order(
    batch_size, extra_padding, pad_left, shuffle
):
    def collate(rows):
        inputs = pad_sentences(
            [SENTENCES[row] for row in rows], extra_padding, pad_left, pad=20
        )
        return inputs, torch.tensor(Y[rows])

    model = TextEncoder()
    loader = data.DataLoader(range(40), batch_size, shuffle, collate_fn=collate)
    analyzer, expected = (
        analyze_module(model, loader),
        analyze_module(model, pad_sentences(SENTENCES), Y),
    )
    for name in ("prediction_errors_", "reconstruction_errors_", "layer_similarity_"):
        assert_allclose(getattr(analyzer, name), getattr(expected, name), atol=1e-3)


def test_duplicate_sentences_are_identical_across_batches():
    def collate(rows):
        return pad_sentences([SENTENCES[row % 9] for row in rows]), torch.tensor(
            Y[rows]
        )

    model, params = TextEncoder(), {"kernels": ["rbf"], "quantiles": [0.001]}
    single_batch, small_batches = (
        analyze_module(
            model, data.DataLoader(range(40), size, collate_fn=collate), **params
        )
        for size in (40, 2)
    )
    assert_allclose(
        small_batches.results_["sigma"], single_batch.results_["sigma"], rtol=1e-4
    )


class SentenceDataset(data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, row):
        ids = SENTENCES[row]
        return {
            "input_ids": ids,
            "attention_mask": [1] * len(ids),
            "label": "abc"[Y[row]],
        }


class IterableRows(data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def test_all_token_input_formats_yield_same_layers():
    model, padded = TextEncoder(), pad_sentences(SENTENCES)
    ragged = {
        "input_ids": SENTENCES,
        "attention_mask": [[1] * len(s) for s in SENTENCES],
    }
    triples = data.TensorDataset(*padded.values(), torch.tensor(Y))
    layers = model.compute_expected_layers()
    for arguments in [
        (ragged, Y),
        (padded | {"labels": Y},),
        ({key: value.tolist() for key, value in padded.items()}, Y),
        (SentenceDataset(),),
        (triples,),
        (data.DataLoader(triples, 7),),
        (data.DataLoader(IterableRows(triples), 7), Y),
    ]:
        assert_layers_match(analyze_module(model, *arguments), layers)
    analyzer = analyze_module(model, SentenceDataset())
    assert analyzer.score(triples) == pytest.approx(analyzer.best_score_, abs=1e-4)
    analyzer.best_layer_ = 2
    assert_allclose(analyzer.transform(ragged), layers["encoder.layers.1"], atol=1e-5)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("length", [2, 3, 8])  # 2 and 3 equal the traced batch sizes
def test_transformer_encoder_padding_is_excluded(batch_first, length):
    model, X = build_encoder(batch_first).eval(), torch.randn(40, length, 8)
    lengths = torch.randint(1, length + 1, (40,))
    states = [
        x[:n].unsqueeze(int(not batch_first)) for x, n in zip(X, lengths, strict=True)
    ]
    layers = {}
    for depth, layer in enumerate(model.layers):
        states = [layer(sequence) for sequence in states]
        layers[f"layers.{depth}"] = torch.stack(
            [sequence.mean((0, 1)) for sequence in states]
        )
    padding = torch.arange(length) >= lengths[:, None]
    assert_layers_match(
        analyze_module(model, {"src": X, "src_key_padding_mask": padding}, Y), layers
    )

    def forward_function(self, x):
        mask = x[..., 0] == 0
        x = x if batch_first else x.transpose(0, 1)
        return self.inner(x, src_key_padding_mask=mask)

    analyzer = analyze_module(
        FunctionalModule(forward_function, inner=model), X * ~padding[..., None], Y
    )
    assert_layers_match(
        analyzer, {f"inner.{name}": rows for name, rows in layers.items()}
    )


def test_sequence_first_module_accepts_both_axis_orders():
    model, X = build_encoder(batch_first=False).eval(), torch.randn(5, 40, 8)
    layers = {"layers.0": model.layers[0](X).mean(0), "layers.1": model(X).mean(0)}
    for rows in (X, X.transpose(0, 1)):
        assert_layers_match(analyze_module(model, rows, Y), layers)


def test_blocks_are_found_in_nested_stages():
    class Stage(nn.Sequential):
        pass

    class DenseBlock(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(5, 5), nn.ReLU())

    class ProjectionBlock(DenseBlock):
        pass

    stages = [
        nn.Sequential(ProjectionBlock()),
        *(Stage(nn.Sequential(DenseBlock(), DenseBlock())) for _ in "ab"),
    ]
    model = nn.Sequential(nn.Tanh(), *stages, nn.Sequential(nn.Linear(5, 2)))
    names = analyze_module(model, torch.randn(40, 5), Y).layer_names_
    assert names == ["input", "1.0", "2.0.0", "2.0.1", "3.0.0", "3.0.1"]


def test_recurrent_padding_is_detected_from_index_packing_or_mask():
    token_embedding, lstm = nn.Embedding(20, 5, padding_idx=0), nn.LSTM(5, 6)
    rows = [
        lstm(token_embedding(torch.tensor(sequence)))[0].mean(0)
        for sequence in SENTENCES
    ]
    ids, mask = pad_sentences(SENTENCES).values()

    def forward_packed(self, x, lengths):
        pack = nn.utils.rnn.pack_padded_sequence
        return self.lstm(pack(x, lengths, batch_first=True, enforce_sorted=False))

    for forward_function, X in [
        (lambda self, ids: self.lstm(self.token_embedding(ids.T)), ids),
        (lambda self, ids: self.lstm(self.token_embedding(ids)), ids),
        (forward_packed, {"x": token_embedding(ids), "lengths": mask.sum(1)}),
        (
            lambda self, x, mask: self.lstm(x),
            {"x": token_embedding(ids), "mask": mask == 0},
        ),
    ]:
        analyzer = analyze_module(
            FunctionalModule(
                forward_function, token_embedding=token_embedding, lstm=lstm
            ),
            X,
            Y,
            layers=["lstm"],
        )
        assert_layers_match(analyzer, {"lstm": torch.stack(rows)})


@pytest.mark.parametrize(
    ("inner", "shape", "positions"),
    [
        (partial(nn.Linear, 6, 6), (6, 6), 1),
        (partial(nn.Linear, 6, 6), (4, 6, 6), (1, 2)),
        (partial(nn.Conv1d, 6, 6, 1), (6, 6), 2),
        (partial(nn.Conv2d, 6, 6, 1), (6, 4, 6), (2, 3)),
    ],
)
def test_dict_outputs_are_averaged_over_positions(inner, shape, positions):
    def forward_function(self, x):
        for block in self.blocks:
            x = block(x)["hidden"]
            yield x

    blocks = nn.ModuleList([Block(inner()), Block(inner())])
    model = FunctionalModule(
        lambda *inputs: list(forward_function(*inputs)), blocks=blocks
    )
    X = torch.randn(40, *shape)
    layers = {f"blocks.{i}": x.mean(positions) for i, x in enumerate(model(X))}
    assert_layers_match(analyze_module(model, X, Y), layers)


def test_functional_activations_are_layers():
    first, second, X = nn.Linear(5, 9), nn.Linear(9, 7), torch.randn(40, 5)

    def forward_function(self, x):
        return self.last(self.second(F.relu(self.first(x))).relu_()[:, :3] - 0.1)

    model = FunctionalModule(
        forward_function, first=first, second=second, last=nn.Sigmoid()
    )
    layers = {"relu": first(X).relu(), "relu#2": second(first(X).relu()).relu()}
    assert_layers_match(analyze_module(model, X, Y), layers | {"last": model(X)})
    assert_layers_match(
        analyze_module(model, X, Y, layers=["relu#2"]), {"relu#2": layers["relu#2"]}
    )


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_compiled_module_is_supported_and_traced_module_raises():
    model, X = (
        nn.Sequential(nn.Linear(5, 9), nn.ReLU(), nn.Linear(9, 2)),
        torch.randn(40, 5),
    )
    assert_layers_match(
        analyze_module(torch.compile(model, backend="eager"), X, Y), {"1": model[:2](X)}
    )
    traced = torch.jit._trace.trace(model, X)  # torch has no public tracing API
    with pytest.raises(TypeError, match="Pass the original module"):
        analyze_module(traced, X, Y)
    assert_layers_match(
        analyze_module(traced, X, Y, layers=["output"]), {"output": model(X)}
    )


def test_buffers_determine_dtype_and_are_restored():
    def forward_function(self, x):
        self.weights *= 1
        self.count += 1
        return x @ self.weights

    model, X = FunctionalModule(forward_function), torch.randn(40, 5)
    model.count, model.weights = (
        nn.Buffer(torch.tensor(0)),
        nn.Buffer(torch.randn(5, 3)),
    )
    weights = model.weights
    assert_layers_match(
        analyze_module(model, X.double().numpy(), Y), {"output": X @ weights}
    )
    assert (model.count, model.training) == (0, True)
    assert model.weights is weights
    assert not model._forward_hooks | model._forward_pre_hooks


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_outputs_are_pooled_in_float32(dtype):
    model, X = nn.Sequential(nn.Linear(4, 3)).to(dtype), torch.randn(40, 50, 4)
    expected = {"0": model(X.to(dtype)).float().mean(1)}
    assert_layers_match(analyze_module(model, X, Y, pooling="mean"), expected)


def test_reservoir_sample_is_independent_of_batch_size(monkeypatch):
    monkeypatch.setattr(data_loading, "_MAX_BYTES", 1000)
    X, y = torch.randn(300, 5), torch.arange(300) % 2
    rows, model = data.TensorDataset(X, y), nn.Sequential(nn.Tanh())
    first, second = (
        analyze_module(model, data.DataLoader(rows, size), max_samples=30)
        for size in (7, 64)
    )
    assert_array_equal(first.sample_indices_, second.sample_indices_)
    (kept,) = first.sample_indices_
    assert kept[0] < 100 < 200 < kept[-1]
    assert_layers_match(first, {"0": X[kept].tanh()}, y[kept])


def test_invalid_inputs_raise_descriptive_errors():
    model, rows = nn.Sequential(nn.Tanh()), data.TensorDataset(torch.randn(40, 5))
    for X, message in [
        (data.DataLoader(rows, 8, shuffle=True), "shuffle=False"),
        ({"input": torch.randn(40, 5), "other": torch.ones(3)}, "'other' has 3 rows"),
        ({"input": ["text"] * 40}, "Tokenize"),
        (["text"] * 40, "tokenizer"),
        (data.DataLoader([{"input": [1, 2]}] * 40, 8), "list of tensors"),
        (data.DataLoader([]), "no rows"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            analyze_module(model, X, Y)
    with pytest.raises(TypeError, match="Only a torch module"):
        analyze_module(np.tanh, data.DataLoader(rows), Y)


class SqueezingModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 4), nn.Linear(4, 5)

    def forward(self, rows):
        return F.relu(self.second(self.first(rows).squeeze()))


def test_single_row_batch_keeps_batch_axis():
    module, rows = SqueezingModule(), torch.randn(33, 3)
    analyzer = analyze_module(module, rows, Y[:33], layers=["output"])
    analyzer.best_layer_ = 1
    assert_allclose(analyzer.transform(rows), module(rows).detach(), atol=1e-6)


@pytest.mark.parametrize("length", [3, 12])
def test_flattened_sequences_keep_fitted_width(length):
    tokens = {"input": torch.randint(20, (40, 8))}
    analyzer = analyze_module(
        nn.Embedding(20, 2), tokens, Y, layers=["output"], pooling="flatten"
    )
    features = analyzer.transform({"input": torch.randint(20, (5, length))})
    assert features.shape == (5, len(analyzer.get_feature_names_out()))


def test_lists_iterators_and_frames_match_array_input():
    module, rows = SqueezingModule(), torch.randn(40, 3).round()
    pairs = data.TensorDataset(rows, torch.tensor(Y))
    frame = pd.DataFrame(rows.numpy()).convert_dtypes()
    expected = analyze_module(module, rows, Y).prediction_auc_
    sources = [list(pairs), [*map(list, pairs)], iter(data.DataLoader(pairs, 7))]
    for inputs in [*((source,) for source in sources), (frame, Y)]:
        assert_allclose(
            analyze_module(module, *inputs).prediction_auc_, expected, atol=1e-4
        )
    with pytest.raises(ValueError, match="batch_size"):
        analyze_module(module, data.DataLoader(pairs, None))


def test_padding_is_excluded_after_convolution_shortens_sequence():
    class TextCNN(nn.Module):
        def __init__(self):
            super().__init__()
            self.token_embedding, self.filters = (
                nn.Embedding(20, 8, 0),
                nn.Conv1d(8, 5, 3),
            )

        def forward(self, tokens):
            return F.relu(self.filters(self.token_embedding(tokens).mT))

    module = TextCNN()
    short, long = (
        np.array([np.pad([1, 2, *row], (0, length - len(row))) for row in SENTENCES])
        for length in (8, 30)
    )
    errors = [
        analyze_module(module, X, Y, pooling="mean").probe_error_ for X in (short, long)
    ]
    assert_allclose(errors[0][1:], errors[1][1:], atol=1e-5)
