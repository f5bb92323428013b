"""Evaluate the default RBM as a density model on standard binary data sets."""

from argparse import Namespace

import numpy as np

from benchmarks import datasets
from benchmarks.command import build_parser, get_fit_params, print_header, print_row
from benchmarks.measurement import measure_time
from skdeep import BernoulliRBM
from skdeep.likelihood import log_likelihood, log_partition

# The data set and the number of hidden units, by part name.
_CONFIGURATIONS = {
    "prototypes": ("prototypes", 256),
    "mushrooms-16": ("mushrooms", 16),
    **{
        name: (name, 256)
        for name in (
            "mushrooms",
            "pumsb_star",
            "dna",
            "nips",
            "genomes",
            "voting",
            "census",
        )
    },
    "silhouettes-500": ("caltech101_silhouettes", 500),
    **{name: (name, 256) for name in ("nltcs", "plants", "baudio")},
}


def _load_split(
    name: str, directory: datasets.DataDirectory
) -> tuple[np.ndarray, np.ndarray]:
    if name == "prototypes":
        return datasets.make_prototypes()
    if name == "census":
        return datasets.load_census_bits(directory)
    if name == "genomes":
        return datasets.load_genomes(directory)
    return datasets.load_binary_table(directory, name)


def _compute_independent_likelihood(X: np.ndarray, X_test: np.ndarray) -> float:
    probabilities = (X.sum(axis=0) + 0.5) / (len(X) + 1)
    test_means = X_test.mean(axis=0)
    log_on, log_off = np.log(probabilities), np.log1p(-probabilities)
    return float(test_means @ log_on + (1 - test_means) @ log_off)


def _evaluate_configuration(name: str, options: Namespace) -> None:
    source, n_units = _CONFIGURATIONS[name]
    X, X_test = _load_split(source, options.data)
    ais_params = {"n_steps": 20 if options.quick else 2000}
    scores, errors, times = [], [], []
    for seed in options.seeds:
        params = get_fit_params(options, "n_iter")
        params |= {"random_state": seed, "tol": options.tol}
        run = measure_time(BernoulliRBM(n_units, **params).fit, X)
        estimate = log_partition(run.result, X=X, random_state=seed, **ais_params)
        log_z = max(estimate.log_z, estimate.reverse_log_z, estimate.lower_bound)
        scores.append(log_likelihood(run.result, X_test, log_z=log_z).mean())
        errors.append(estimate.standard_error)
        times.append(run.seconds)
    print_row(
        name,
        f"{len(X)} x {X.shape[1]}",
        f"{_compute_independent_likelihood(X, X_test):.2f}",
        ", ".join(f"{score:.2f}" for score in scores),
        f"{max(errors):.2f}",
        f"{max(times):.1f}",
    )


def main() -> None:
    """Print a row for each data set."""
    parser = build_parser(__doc__, _CONFIGURATIONS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tol", type=float, default=BernoulliRBM().tol)
    options = parser.parse_args()
    BernoulliRBM(32, random_state=0).fit(np.eye(32))  # compiles the kernels
    print_header(
        "Test log-likelihood. log Z is the largest of the forward estimate, the "
        "reverse estimate and the lower bound. Error and time are maxima over seeds.",
        *("Data", "Training rows", "Independent bits", "By seed"),
        *("Standard error", "Fit seconds"),
    )
    for name in options.only:
        _evaluate_configuration(name, options)


if __name__ == "__main__":
    main()
