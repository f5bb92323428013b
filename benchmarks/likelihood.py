"""Train an RBM and a DBM as density models of MNIST, sampled as Bernoulli(X / 255).

The training rows are binarized anew in each epoch; the test rows, once.
"""

from argparse import Namespace

import numpy as np

from benchmarks import datasets
from benchmarks.command import build_parser, get_fit_params, print_header, print_row
from benchmarks.measurement import measure_time
from skdeep import DBM, BernoulliRBM
from skdeep.likelihood import log_likelihood, log_partition

_COMMON_PARAMS = {
    "learning_rate_schedule": "linear",
    "alpha": 1e-5,
    "algorithm": "pcd",
    "n_gibbs_steps": 2,
    "damping": 4.0,
    "n_trials": 1,
    "random_state": 0,
}
_SAMPLED_ROW_COUNT, _DRAW_COUNT = 1000, 500


def fit_rbm(X: np.ndarray, options: Namespace) -> BernoulliRBM:
    rbm = BernoulliRBM(500, n_iter=450, learning_rate=0.1, sparsity_target=None)
    return rbm.set_params(**_COMMON_PARAMS | get_fit_params(options, "n_iter")).fit(X)


def fit_dbm(X: np.ndarray, rbm: BernoulliRBM, options: Namespace) -> DBM:
    """Add a random top layer to the RBM, and train all layers by maximum likelihood."""
    dbm = DBM((500, 1000), n_iter=20, learning_rate=0.02, warm_start=True)
    upper_weights = (
        np.random.default_rng(0).normal(0, 0.01, (500, 1000)).astype(np.float32)
    )
    dbm.coefs_ = [rbm.components_.T, upper_weights]
    dbm.intercept_visible_ = rbm.intercept_visible_
    # These biases preserve the first layer's mean field when the top means are 0.5.
    dbm.intercepts_ = [
        rbm.intercept_hidden_ - upper_weights.sum(axis=1) / 2,
        -rbm.transform(X[:5000]).mean(axis=0) @ upper_weights,
    ]
    return dbm.set_params(**_COMMON_PARAMS | get_fit_params(options, "n_iter")).fit(X)


def main() -> None:
    """Train each model, and print its test log-likelihood."""
    options = build_parser(__doc__, []).parse_args()
    X, _, X_test, _ = datasets.load_mnist(options.data)
    n_rows, n_steps = (200, 100) if options.quick else (None, 4000)
    X = X[:n_rows] / np.float32(255)
    X_binary = (np.random.default_rng(0).random(X_test.shape) < X_test / 255)[:n_rows]
    print_header(
        "Test log-likelihood; for the DBM, a lower bound. The importance sampling "
        f"correction is estimated on {_SAMPLED_ROW_COUNT} rows.",
        *("Model", "Minutes", "Forward AIS", "Reverse AIS", "Standard error"),
        *("Sampling correction", "Published", "Top activation std"),
    )
    rbm = measure_time(fit_rbm, X, options)
    dbm = measure_time(fit_dbm, X, rbm.result, options)
    for name, model, seconds, published in [
        ("RBM", rbm.result, rbm.seconds, -86.34),
        ("DBM", dbm.result, rbm.seconds + dbm.seconds, -84.62),
    ]:
        minutes = seconds / 60
        estimate = log_partition(model, n_steps=n_steps, X=X, random_state=0)
        values = log_likelihood(model, X_binary, log_z=estimate.log_z)
        subset = X_binary[:_SAMPLED_ROW_COUNT]
        sampled = log_likelihood(
            model, subset, log_z=estimate.log_z, n_draws=_DRAW_COUNT, random_state=0
        )
        forward, correction = values.mean(), np.mean(sampled - values[: len(subset)])
        reverse = forward + estimate.log_z - estimate.reverse_log_z
        activation_std = model.transform(subset).std(axis=0).mean()
        statistics = (
            minutes,
            forward,
            reverse,
            estimate.standard_error,
            correction,
            published,
            activation_std,
        )
        print_row(name, *(f"{value:.2f}" for value in statistics))


if __name__ == "__main__":
    main()
