"""Pickle a small fitted model of each public estimator, with its expected output.

Run this once for each new format version. Never rewrite the directory of a released
version: it tests that later releases can load that version's files.
"""

import pickle
from pathlib import Path

import numpy as np

import skdeep
from skdeep._serialization.schema import FORMAT_VERSION


def main():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 17, (30, 6)).astype(float), np.arange(30) % 3
    X_missing = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    waveforms = rng.normal(size=(12, 400))
    ratings = rng.integers(1, 6, (30, 40)) * (rng.random((30, 40)) < 0.4)
    fast_params = {"n_iter": 3, "init_scale": 0.5, "random_state": 0}
    fine_tuning_params = fast_params | {
        "n_finetune_iter": 20,
        "finetune_learning_rate": 0.05,
    }
    analyzer = skdeep.LayerwiseKernelAnalyzer(
        skdeep.DBN((4, 3), **fast_params), quantiles=[0.5]
    )
    table = np.c_[np.array(["a", "b", "c"], object)[y], X_missing[:, :3], X[:, 3] > 8]
    examples = [
        (
            skdeep.RBM(4, visible_units={1: "gaussian"}, **fast_params),
            "transform",
            table,
        ),
        (skdeep.BernoulliRBM(4, **fast_params), "transform", X),
        (skdeep.GaussianRBM(4, **fast_params), "transform", X),
        (skdeep.DBN((4, 3), **fast_params), "transform", X),
        (
            skdeep.DBM((4, 3), objective="multi_prediction", **fast_params),
            "transform",
            X_missing,
        ),
        (skdeep.DBMFeedForward((4, 3), **fast_params), "transform", X),
        (skdeep.RBMClassifier(4, **fast_params), "predict_proba", X),
        (skdeep.DBNClassifier((4, 3), **fine_tuning_params), "predict_proba", X),
        (skdeep.DBNRegressor((4, 3), **fast_params), "predict", X),
        (skdeep.DBNAutoencoder((4,), 2, **fine_tuning_params), "reconstruct", X),
        (
            skdeep.BoltzmannImputer(
                skdeep.RBM(4, objective="multi_prediction", **fast_params),
                missing_values=0,
            ),
            "transform",
            ratings,
        ),
        (skdeep.BoltzmannOutlierDetector(random_state=0), "decision_function", table),
        (analyzer, "transform", X),
        (
            skdeep.audio.MelWordFeaturizer(8000, n_mels=4, n_frames=3),
            "transform",
            waveforms,
        ),
    ]
    output_directory = Path(__file__).with_name(f"format_{FORMAT_VERSION}")
    output_directory.mkdir(exist_ok=True)
    for model, method, rows in examples:
        targets = y[: len(rows)]
        output = getattr(model.fit(rows, targets), method)(rows)
        record = {"model": model, "method": method, "X": rows, "y": targets}
        path = output_directory / f"{type(model).__name__}.pickle"
        path.write_bytes(pickle.dumps(record | {"output": output}, protocol=4))


if __name__ == "__main__":
    main()
