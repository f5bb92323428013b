"""Evaluate the default models' partition function, denoising and samples."""

from argparse import Namespace
from functools import cache, partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn import neural_network

from benchmarks import datasets
from benchmarks.command import (
    get_fit_params,
    print_header,
    print_row,
    run_benchmark,
    save_figure,
)
from benchmarks.measurement import measure_time
from skdeep import DBM, DBN, BernoulliRBM
from skdeep.likelihood import log_partition
from skdeep.plotting import ImageGridDisplay

_NOISE_RATE = 0.1


def _load_digits(options: Namespace) -> tuple[np.ndarray, ...]:
    sizes = (500, 100) if options.quick else (None, 2000)
    return datasets.load_binary_mnist(options.data, *sizes)


def _get_fitted_model(options: Namespace, model_class: type, *size: int) -> Any:
    """Return a default model of MNIST > 127, fitted once and shared by the parts."""
    model = _get_cached_model(model_class, *size, **get_fit_params(options, "n_iter"))
    return model if hasattr(model, "n_iter_") else model.fit(_load_digits(options)[0])


@cache
def _get_cached_model(model_class: type, *size: int, **params: int) -> Any:
    return model_class(*size, **params)


def estimate_partition_function(options: Namespace) -> None:
    """Print log Z of a 784-500 RBM for three seeds, and the exact method's error."""
    model = _get_fitted_model(options, BernoulliRBM, 500)
    params: dict[str, Any] = {"n_steps": 20} if options.quick else {}
    print_header(
        "log Z of a default 784-500 RBM of MNIST > 127, forward and reverse runs timed "
        "together. The lower bound is that of mean field at the best mode.",
        *("Seed", "log Z", "Standard error", "Effective chains", "Reverse"),
        *("Lower bound", "Seconds"),
    )
    values = []
    for seed in range(3):
        run = measure_time(partial(log_partition, model, random_state=seed, **params))
        estimate = run.result
        values.append(estimate.log_z)
        statistics = (
            estimate.log_z,
            estimate.standard_error,
            estimate.effective_sample_size,
            estimate.reverse_log_z,
        )
        print_row(
            seed,
            *(f"{x:.2f}" for x in (*statistics, estimate.lower_bound, run.seconds)),
        )
    print(f"\nThe seeds span {np.ptp(values):.2f} nat.")
    try:
        log_partition(model, method="exact")
    except ValueError as error:
        print(f'With method="exact": {error}', flush=True)


def evaluate_denoising(options: Namespace) -> None:
    """Print the bit error rate after denoising."""
    params = get_fit_params(options, "n_iter")
    small, _, small_test, _ = datasets.load_small_digits()
    large, _, large_test, _ = _load_digits(options)
    print_header(
        f"Bit error rate of a default RBM's denoise, with {_NOISE_RATE:.0%} of the "
        "test bits flipped. scikit-learn's RBM, trained on up to 5000 rows, takes one "
        "Gibbs step.",
        *("Data", "Rate given", "Rate unknown", "scikit-learn"),
    )
    small_model = BernoulliRBM(**params).fit(small > 0.5)
    for name, model, X, clean in [
        (
            "MNIST > 127",
            _get_fitted_model(options, BernoulliRBM),
            large,
            large_test > 0,
        ),
        ("8x8 digits > 0.5", small_model, small > 0.5, small_test > 0.5),
    ]:
        noisy = clean ^ (np.random.default_rng(0).random(clean.shape) < _NOISE_RATE)
        results = [
            model.denoise(noisy, noise_rate=_NOISE_RATE),
            model.denoise(noisy),
            neural_network.BernoulliRBM(**params).fit(X[:5000]).gibbs(noisy),
        ]
        print_row(name, *(f"{np.mean((r > 0.5) != clean):.2%}" for r in results))


def evaluate_samples(options: Namespace) -> None:
    """Print the class frequencies of the default models' samples, and plot some."""
    X, y, X_test, y_test = _load_digits(options)
    classifier = neural_network.MLPClassifier(
        (256,),
        early_stopping=True,
        n_iter_no_change=2,
        **get_fit_params(options, "max_iter"),
    ).fit(X[:20_000], y[:20_000])
    n_samples, n_steps = (20, 10) if options.quick else (1000, None)
    print_header(
        f"Frequency of each digit in {n_samples} samples of default models of MNIST > "
        f"127, by an MLP with {classifier.score(X_test, y_test):.1%} test accuracy.",
        *("Model", *map(str, range(10)), "Mean MLP confidence"),
    )

    def print_class_frequencies(name: str, rows: np.ndarray) -> None:
        probabilities = classifier.predict_proba(rows)
        frequencies = np.bincount(probabilities.argmax(axis=1), minlength=10) / len(
            rows
        )
        print_row(
            name,
            *(f"{x:.1%}" for x in (*frequencies, probabilities.max(axis=1).mean())),
        )

    print_class_frequencies("Test rows", X_test)
    images = {"Data": X_test}
    for name, model_class in {"RBM": BernoulliRBM, "DBN": DBN, "DBM": DBM}.items():
        sample = partial(
            _get_fitted_model(options, model_class).sample, n_steps=n_steps
        )
        print_class_frequencies(name, sample(n_samples))
        images[name] = sample(32, mean=True)
    figure = Figure(figsize=(7.3, 4.2), layout="constrained")
    ImageGridDisplay.from_data(images, n_images=32, n_columns=16, ax=figure.subplots())
    save_figure(figure, options, "samples.png")


if __name__ == "__main__":
    parts = {
        "partition": estimate_partition_function,
        "denoising": evaluate_denoising,
        "samples": evaluate_samples,
    }
    run_benchmark(__doc__, parts)
