"""Time the RBM's training and inference."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit
from sklearn import neural_network

from benchmarks import datasets
from benchmarks.default_fit import iter_time_ratios
from benchmarks.measurement import (
    Measurement,
    measure_interleaved,
    measure_repeatedly,
    measure_time,
)
from benchmarks.speed import baselines, inputs, torch_loops
from benchmarks.speed.comparison import (
    BFLOAT16,
    FASTEST,
    LEARNERGY,
    SCIKIT_LEARN,
    SKDEEP,
    TORCH,
    SummaryEntry,
    extrapolate_time,
    print_comparison,
    print_comparison_header,
    summarize_fastest,
)
from benchmarks.speed.inputs import TrainingInput
from benchmarks.weights import convert_sklearn_rbm
from skdeep import BernoulliRBM

SHAPES = [(200, 16), (320, 48), (600, 128), (900, 300)]  # units and batch size
PCD_FLOPS = 10  # per row and weight: 2 upward, 1 downward and 2 gradient products
_DENSITIES = 0.3, 0.9  # of the random bits that are transformed
_MIN_PROBE_SECONDS, _MAX_FIT_SECONDS = 0.3, 5


def _estimate_bfloat16(
    options: Namespace, X: np.ndarray, n_hidden: int, batch_size: int
) -> Measurement | None:
    """Extrapolate from a few batches if a full fit would exceed the time limit.

    bfloat16 is very slow on a CPU without native instructions for it.
    """
    n_rows = batch_size
    while n_rows <= len(X):
        fit = baselines.build_trainers(None, X[:n_rows], options.device)[BFLOAT16]
        run = measure_time(fit, n_hidden, batch_size, 1)
        if run.seconds > _MIN_PROBE_SECONDS:
            estimate = extrapolate_time(run, options.epochs * len(X) / n_rows)
            return estimate if estimate.seconds > _MAX_FIT_SECONDS else None
        n_rows *= 2
    return None


def _measure_fits(
    options: Namespace, data: TrainingInput, n_hidden: int, batch_size: int
) -> dict[str, Measurement]:
    estimate = _estimate_bfloat16(options, data.baseline_input, n_hidden, batch_size)
    extrapolated = {BFLOAT16: estimate} if estimate else {}
    trainers = baselines.build_trainers(
        data.skdeep_input, data.baseline_input, options.device
    )
    if options.brief:  # it takes the longest, and is never the fastest
        del trainers[LEARNERGY]
    names = [name for name in trainers if name not in extrapolated]
    head = slice(max(2 * batch_size, 500))
    warm_ups = baselines.build_trainers(
        data.skdeep_input[head], data.baseline_input[head], options.device
    )
    for name in names:
        warm_ups[name](n_hidden, batch_size, 1)
    shape = n_hidden, batch_size, options.epochs
    runs = measure_interleaved(
        {name: partial(trainers[name], *shape) for name in names}, options.runs
    )
    return {name: (runs | extrapolated)[name] for name in trainers}


def _format_pseudo_likelihood(X_test: np.ndarray, model: object) -> str:
    is_binary = isinstance(model, BernoulliRBM)
    return f"{model.score_samples(X_test).mean():.1f}" if is_binary else ""


def time_fits(kind: str, options: Namespace) -> Iterator[SummaryEntry]:
    """Time the implementations at each shape, and yield geometric mean speedups."""
    data = inputs.load_input(options, kind)
    print_comparison_header(
        f"RBM fit on {data.description}, {np.mean(data.baseline_input == 0):.0%} "
        f"zeros: {len(data.baseline_input):,} rows, {options.epochs} epochs, as "
        f"units/batch, at a learning rate of {baselines.LEARNING_RATE}. learnergy "
        "has only non-persistent CD.",
        "Held-out pseudo-likelihood",
    )
    times: list[dict[str, float]] = []
    for n_hidden, batch_size in SHAPES[: options.shapes]:
        ratios = print_comparison(
            f"{n_hidden}/{batch_size}",
            _measure_fits(options, data, n_hidden, batch_size),
            flops=PCD_FLOPS * data.baseline_input.size * n_hidden * options.epochs,
            format_quality=partial(_format_pseudo_likelihood, data.X_test),
        )
        times.append(ratios | {FASTEST: min(ratios.values())})
    for baseline in (FASTEST, SCIKIT_LEARN):
        mean = geometric_mean(shape_ratios[baseline] for shape_ratios in times)
        yield SummaryEntry(f"RBM fit, {kind}", baseline, mean)
    worst = min(shape_ratios[FASTEST] for shape_ratios in times)
    yield SummaryEntry(
        f"RBM fit, {kind}, worst shape", FASTEST, worst, is_charted=False
    )


def time_default_fit(options: Namespace) -> Iterator[SummaryEntry]:
    """Fit with the default parameters of each library, which do unequal work."""
    for name, _, (ratio,) in iter_time_ratios(options, BernoulliRBM):
        yield SummaryEntry(
            f"Default fit, {name}", SCIKIT_LEARN, 1 / ratio, is_charted=False
        )


def time_sparse_fit(options: Namespace) -> Iterator[SummaryEntry]:
    """Fit for one epoch on a wide sparse matrix."""
    shape, subsample_factor = (10 * options.rows, 2 * options.rows), 20
    X = sparse.random_array(shape, density=1e-3, format="csr", dtype=np.float32, rng=0)
    X.data[:] = 1
    print_comparison_header(
        f"One epoch on random sparse {shape[0]:,} x {shape[1]:,} at 0.1%, 256/100. "
        f"scikit-learn is timed on 1/{subsample_factor} of the rows, then extrapolated."
    )
    head = X[: shape[0] // subsample_factor]
    fit = partial(baselines.fit_skdeep, device=options.device)
    fit(head[:200], 256, 100, 1)
    implementations = {
        SKDEEP: partial(fit, X, 256, 100, 1),
        SCIKIT_LEARN: partial(baselines.fit_scikit_learn, head, 256, 100, 1),
    }
    runs = measure_interleaved(implementations, options.runs)
    runs[SCIKIT_LEARN] = extrapolate_time(runs[SCIKIT_LEARN], subsample_factor)
    task = "RBM fit, wide CSR matrix"
    ratios = print_comparison(task, runs, PCD_FLOPS * shape[0] * shape[1] * 256)
    yield summarize_fastest(task, ratios)


def time_inference(options: Namespace) -> Iterator[SummaryEntry]:
    """Transform and score with the same float32 weights."""
    X, _, _, _ = datasets.load_binary_mnist(options.data, options.rows)
    patches, _ = datasets.load_photo_patches(options.rows, 1)
    baseline = neural_network.BernoulliRBM(
        256, batch_size=100, n_iter=1, random_state=0
    )
    model = convert_sklearn_rbm(baseline.fit(X)).set_params(device=options.device)
    transforms = {SKDEEP: model.transform, SCIKIT_LEARN: baseline.transform}
    scorers = {SKDEEP: model.score_samples, SCIKIT_LEARN: baseline.score_samples}
    weights, bias = (
        baselines.to_device_tensor(array, options.device)
        for array in (baseline.components_.T, baseline.intercept_hidden_)
    )
    loops = {
        name: partial(
            torch_loops.transform, weights=weights.to(dtype), bias=bias.to(dtype)
        )
        for name, dtype in [(TORCH, torch.float32), (BFLOAT16, torch.bfloat16)]
    }
    print_comparison_header(
        f"A 784-256 RBM and {len(X):,} rows, from the host and back to it. The torch "
        "loops skip input validation. scikit-learn's score_samples flips one bit "
        "per row; skdeep's flips every bit.",
        "Maximum difference from float64",
    )

    def format_error(rows: np.ndarray, actual: np.ndarray) -> str:
        fields = (
            rows.astype(float) @ baseline.components_.T + baseline.intercept_hidden_
        )
        return f"{np.abs(actual - expit(fields)).max():.0e}" if actual.ndim == 2 else ""

    uniforms = np.random.default_rng(0).random(X.shape)
    batches = {
        "binary MNIST": X,
        **{
            f"{share:.0%} ones": (uniforms < share).astype(X.dtype)
            for share in _DENSITIES
        },
        "gray": patches,
    }
    for task, functions, rows, flops in [
        *(
            (f"RBM transform, {name}", transforms | loops, batch, 2 * X.size * 256)
            for name, batch in batches.items()
        ),
        ("RBM transform, one row", transforms, X[:1], None),
        ("score_samples, every bit against one", scorers, X, None),
    ]:
        functions[SKDEEP](rows)
        runs = {
            name: measure_repeatedly(partial(function, rows), 0.3)
            for name, function in functions.items()
        }
        ratios = print_comparison(task, runs, flops, partial(format_error, rows))
        yield SummaryEntry(task, SCIKIT_LEARN, ratios[SCIKIT_LEARN])
