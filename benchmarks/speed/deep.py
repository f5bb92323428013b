"""Time the deep models, sampling, AIS, fine-tuning and the analyzer."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from torch import Tensor

from benchmarks import analyzer, datasets
from benchmarks.measurement import measure_interleaved
from benchmarks.speed import inputs, torch_loops
from benchmarks.speed.baselines import (
    EQUAL_WORK_PARAMS,
    LEARNING_RATE,
    fit_skdeep,
    select_faster_precision,
    to_device_tensor,
)
from benchmarks.speed.comparison import (
    SCIKIT_LEARN,
    SKDEEP,
    SummaryEntry,
    print_comparison,
    print_comparison_header,
    run_comparison,
    summarize_fastest,
)
from benchmarks.speed.rbm import PCD_FLOPS
from benchmarks.weights import build_dbm, build_dbn
from skdeep import DBM, DBN, DBNClassifier
from skdeep.likelihood import log_partition

_INPUT_KINDS = ["binary", "gray"]


def _get_tensor_converter(
    options: Namespace,
) -> tuple[str, Callable[[np.ndarray], Tensor]]:
    """Return the faster torch loop's name, and a converter to its tensor type."""
    name, dtype = select_faster_precision(options.device)
    return name, lambda array: to_device_tensor(array, options.device).to(dtype)


def time_stacks(options: Namespace) -> Iterator[SummaryEntry]:
    """Fit a DBN and a DBM, then run the DBM's mean field."""
    for kind in _INPUT_KINDS:
        yield from _time_stack_methods(options, kind)


def time_chains(options: Namespace) -> Iterator[SummaryEntry]:
    """Draw samples from an RBM, and estimate its partition function."""
    for kind in _INPUT_KINDS:
        yield from _time_chain_methods(options, kind)


def _time_stack_methods(options: Namespace, kind: str) -> Iterator[SummaryEntry]:
    description, X, _, X_test = inputs.load_input(options, kind)
    width, batch_size, epochs = 40 if options.quick else 450, 64, options.epochs
    sizes, (loop_name, to_tensor) = [width, width], _get_tensor_converter(options)
    params = {"batch_size": batch_size, "n_iter": epochs, "device": options.device}
    params |= {"learning_rate": LEARNING_RATE, **EQUAL_WORK_PARAMS}
    dbn = DBN(sizes, random_state=0, **params)
    dbm = DBM(sizes, n_pretrain_iter=0, random_state=0, **params)
    arguments = to_tensor(X), sizes, batch_size, epochs, LEARNING_RATE
    print_comparison_header(
        f"784-{width}-{width} on {description}: batch {batch_size}, {len(X):,} rows, "
        f"{epochs} epochs, the DBM without pretraining. Quality is the held-out bound "
        "on the log-likelihood, by a short AIS run; for mean field, the top layer's "
        "mean activation."
    )
    # A DBM's upper weights enter 5 products in mean field, 4 in chains and gradient.
    for task, model, loop, upper_flops in [
        ("DBN fit", dbn, lambda: build_dbn(torch_loops.fit_dbn(*arguments)), PCD_FLOPS),
        ("DBM fit", dbm, lambda: build_dbm(*torch_loops.fit_dbm(*arguments)), 18),
    ]:
        ratios = run_comparison(
            options,
            task,
            {SKDEEP: partial(model.fit, X), loop_name: loop},
            flops=epochs * width * (PCD_FLOPS * X.size + upper_flops * len(X) * width),
            format_quality=lambda fitted: f"{fitted.score(X_test):.1f}",
        )
        yield summarize_fastest(f"{task}, {kind}", ratios)

    task, rows = "DBM mean-field transform", X[: len(X) // 2]
    weights = list(map(to_tensor, dbm.coefs_))
    biases = list(map(to_tensor, dbm.intercepts_))
    implementations = {
        SKDEEP: partial(dbm.transform, rows),
        loop_name: partial(
            torch_loops.run_mean_field,
            to_tensor(rows),
            weights,
            biases,
            to_tensor(dbm.offsets_[2]),
        ),
    }
    ratios = run_comparison(
        options, task, implementations, format_quality=lambda top: f"{top.mean():.5f}"
    )
    yield summarize_fastest(f"{task}, {kind}", ratios)


def _time_chain_methods(options: Namespace, kind: str) -> Iterator[SummaryEntry]:
    X = inputs.load_input(options, kind).skdeep_input
    loop_name, to_tensor = _get_tensor_converter(options)
    model = fit_skdeep(X, 500, 100, options.epochs, device=options.device)
    weights = to_tensor(model.components_.T)
    biases = [to_tensor(model.intercept_visible_), to_tensor(model.intercept_hidden_)]
    initial_states, n_sweeps = X[:500], len(X) // 100
    n_chains, n_steps = 100, len(X) // 10
    print_comparison_header(
        f"A 784-500 RBM of {kind} rows: {len(initial_states)} chains of {n_sweeps} "
        f"sweeps, and AIS with {n_chains} chains of {n_steps} steps. skdeep's AIS time "
        "includes its mode search and its preliminary run, which the loop omits.",
        "Fraction of ones; log Z",
    )
    sampling: dict[str, Callable] = {
        SKDEEP: partial(model.sample, init=initial_states, n_steps=n_sweeps),
        loop_name: partial(
            torch_loops.run_gibbs, to_tensor(initial_states), weights, biases, n_sweeps
        ),
    }
    annealing: dict[str, Callable] = {
        SKDEEP: lambda: (
            log_partition(
                model, n_chains=n_chains, n_steps=n_steps, reverse=False, random_state=0
            ).log_z
        ),
        loop_name: partial(
            torch_loops.estimate_log_partition,
            to_tensor(X),
            weights,
            biases,
            n_chains,
            n_steps,
        ),
    }
    for task, implementations, n_row_sweeps in [
        ("Gibbs sampling", sampling, len(initial_states) * n_sweeps),
        ("Annealed importance sampling", annealing, n_chains * n_steps),
    ]:
        ratios = run_comparison(
            options,
            task,
            implementations,
            flops=4 * n_row_sweeps * model.components_.size,
            format_quality=lambda result: f"{np.mean(result):.4g}",
        )
        yield summarize_fastest(f"{task}, {kind}", ratios)


def time_fine_tuning(options: Namespace) -> Iterator[SummaryEntry]:
    """Time backpropagation with Adam from random weights, against MLPClassifier."""
    X, y, X_test, y_test = datasets.load_binary_mnist(options.data, options.rows, 2000)
    sizes, batch_size, epochs = (500, 500), 128, options.epochs
    classifier = DBNClassifier(
        sizes,
        n_iter=0,
        init_scale=0.05,
        n_finetune_iter=epochs,
        finetune_batch_size=batch_size,
        early_stopping=False,
        device=options.device,
        random_state=0,
    )
    baseline = MLPClassifier(
        sizes, batch_size=batch_size, max_iter=epochs, random_state=0
    )
    print_comparison_header(
        f"784-500-500-10, batch {batch_size}, {len(X):,} binary rows, {epochs} epochs; "
        "only skdeep has dropout.",
        "Test error",
    )
    task = "Fine-tuning, against an MLP"
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        ratios = run_comparison(
            options,
            task,
            {
                SKDEEP: partial(classifier.fit, X, y),
                SCIKIT_LEARN: partial(baseline.fit, X, y),
            },
            flops=epochs * len(X) * 500 * (4 * X.shape[1] + 6 * 510),
            format_quality=lambda model: f"{1 - model.score(X_test, y_test):.1%}",
        )
    yield summarize_fastest(task, ratios)


def time_analysis(options: Namespace) -> Iterator[SummaryEntry]:
    """Score one layer under ten kernels."""
    X, y = analyzer.digits(options.data, options.rows // 4)
    analyze = partial(analyzer.analyzer, device=options.device)
    analyze(X[:800], y[:800])  # enough rows to load the compiled solver
    print_comparison_header(
        f"One layer of {len(X):,} digits, 10 kernels.", "Maximum curve error"
    )
    exact, sweep, task = "float64 eigh loop", "KernelPCA sweep", "Layer analysis"
    functions: dict[str, Callable] = {
        SKDEEP: analyze,
        exact: analyzer.eigh_loop,
        sweep: analyzer.kernel_pca_sweep,
    }
    runs = measure_interleaved(
        {name: partial(function, X, y) for name, function in functions.items()},
        options.runs,
    )
    expected = runs[exact].result
    ratios = print_comparison(
        task,
        runs,
        format_quality=lambda actual: f"{np.abs(actual - expected).max():.0e}",
    )
    yield SummaryEntry(task, exact, ratios[exact])
    yield SummaryEntry(task, sweep, ratios[sweep])
