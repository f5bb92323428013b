"""Compare DBNClassifier with scikit-learn's MLP on all of MNIST, unaugmented."""

from sklearn.neural_network import MLPClassifier

from benchmarks import datasets
from benchmarks.command import build_parser, get_fit_params, print_header, print_row
from benchmarks.measurement import measure_time
from skdeep import DBNClassifier


def main() -> None:
    """Train each classifier once, and print its test error."""
    options = build_parser(__doc__, ["all"]).parse_args()
    X, y, X_test, y_test = datasets.load_mnist(options.data)
    X, X_test = X.astype("float32") / 255, X_test.astype("float32") / 255
    n_rows = 500 if options.quick else None
    classifier = DBNClassifier(
        (1500, 1000),
        n_iter=40,
        algorithm="pcd",
        batch_size=100,
        alpha=1e-4,
        sparsity_target=0.1,
        n_finetune_iter=150,
        finetune_learning_rate=0.001,
        weight_decay=0.01,
        dropout=0.2,
        input_dropout=0.3,
    ).set_params(**get_fit_params(options, "n_iter", "n_finetune_iter"))
    baseline = MLPClassifier(
        classifier.hidden_layer_sizes, early_stopping=True, n_iter_no_change=5
    )
    baseline.set_params(**get_fit_params(options, "max_iter"))

    print_header("Full MNIST.", "Model", "Minutes", "Test error")
    for model in (classifier, baseline):
        minutes = measure_time(model.fit, X[:n_rows], y[:n_rows]).seconds / 60
        error = 1 - model.score(X_test, y_test)
        print_row(type(model).__name__, f"{minutes:.1f}", f"{error:.2%}")


if __name__ == "__main__":
    main()
