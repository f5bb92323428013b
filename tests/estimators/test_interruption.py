"""KeyboardInterrupt leaves a usable model, and resuming reproduces the full run."""

import pickle
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdeep import DBM, BernoulliRBM
from skdeep._preprocessing.dataset import Dataset

CONFIGS = {
    "default": {},
    "stateful": {"momentum": 0.5, "average": 0.7, "anneal_alpha": True, "damping": 0.2},
    "tempered": {"algorithm": "pt", "n_temperatures": 2, "early_stopping": True},
    "gaussian": {"visible_units": "gaussian"},
}


@contextmanager
def interrupt_at_epoch(epoch):
    """Interrupt after the first batch of an epoch, counted from 0 over all stages."""
    iter_batches, epochs = Dataset.iter_batches, count()

    def iter_interrupted_batches(*arguments):
        should_interrupt = next(epochs) == epoch
        for batch in iter_batches(*arguments):
            yield batch
            if should_interrupt:
                raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dataset, "iter_batches", iter_interrupted_batches)
        with pytest.raises(KeyboardInterrupt):
            yield


def copy_by_pickle(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("config", CONFIGS)
def test_resuming_any_stage_matches_uninterrupted_fit(model_case, X, y, config):
    supported_params = model_case.create_estimator().get_params()
    params = {
        name: value
        for name, value in CONFIGS[config].items()
        if name in supported_params
    }
    uninterrupted = model_case.create_estimator(**params).fit(X, y)
    for epoch in range(len(uninterrupted.history_["epoch"])):
        if epoch % 3 == 1:
            continue  # only the first and last epochs of a stage are boundary cases
        model = model_case.create_estimator(warm_start=True, **params)
        with interrupt_at_epoch(epoch):
            model.fit(X, y)
        assert np.isfinite(model_case.compute_output(model, X)).all()
        assert model.history_["loss"] == uninterrupted.history_["loss"][:epoch]
        for resumed in (copy_by_pickle(model), model):
            resumed.fit(X, y)
            assert_allclose(
                *(model_case.compute_output(m, X) for m in (resumed, uninterrupted)),
                1e-5,
            )
            assert_allclose(
                resumed.history_["loss"], uninterrupted.history_["loss"], 1e-5
            )


@pytest.mark.parametrize(
    ("initial_params", "epoch", "changed_params"),
    [
        ({"n_iter": 60}, 2, {"learning_rate_schedule": "linear"}),
        ({"n_iter": 60}, 2, {"average": 0.2}),
        ({"early_stopping": True}, 2, {"early_stopping": "auto"}),
        ({}, -2, {"n_iter": 400}),
    ],
)
def test_resumed_run_uses_changed_schedule(
    digits, initial_params, epoch, changed_params
):
    X = digits[0][:300] > 0.5
    model = BernoulliRBM(8, random_state=0, **initial_params)
    epoch = epoch if epoch > 0 else model.fit(X).n_iter_ + epoch
    with interrupt_at_epoch(epoch):
        model.fit(X)
    resumed = copy_by_pickle(model).set_params(warm_start=True, **changed_params).fit(X)
    expected = model.set_params(**changed_params).fit(X)
    assert resumed.score(X) == pytest.approx(expected.score(X), abs=0.5)
    assert resumed.n_iter in ("auto", resumed.n_iter_)


def test_repeated_interruptions_match_uninterrupted_fit(model_case, X, y):
    uninterrupted, model = (
        model_case.create_estimator().fit(X, y),
        model_case.create_estimator(warm_start=True),
    )
    for _ in uninterrupted.history_["epoch"][1:]:
        with interrupt_at_epoch(1):
            model.fit(X, y)
    model.fit(X, y)
    assert_allclose(
        *(model_case.compute_output(m, X) for m in (model, uninterrupted)), 1e-5
    )


def test_resuming_with_unlabeled_rows_matches_uninterrupted_fit(classifier_case, X, y):
    y = np.where(np.arange(60) < 20, y, -1)
    uninterrupted = classifier_case.create_estimator(unlabeled=-1).fit(X, y)
    model = classifier_case.create_estimator(unlabeled=-1, warm_start=True)
    with interrupt_at_epoch(len(uninterrupted.history_["epoch"]) - 1):
        model.fit(X, y)
    assert_allclose(
        copy_by_pickle(model).fit(X, y).predict_proba(X), uninterrupted.predict_proba(X)
    )


def test_interrupted_imputer_is_usable(cases_by_name, X):
    imputer = cases_by_name["BoltzmannImputer"].create_estimator()
    with interrupt_at_epoch(2):
        imputer.fit(X)
    assert imputer.estimator_.n_iter_ == 2
    assert np.isfinite(imputer.transform(np.where(X > 0.5, np.nan, X))).all()


@pytest.mark.parametrize(
    "name", ["BernoulliRBM", "GaussianRBM", "DBN", "DBM", "RBMClassifier"]
)
def test_partial_fit_resumes_after_pickling(cases_by_name, X, y, name):
    in_memory, restored = (
        cases_by_name[name].create_estimator(momentum=0.5) for _ in range(2)
    )
    fit_params = {"classes": range(10)} if name == "RBMClassifier" else {}
    for chunk in np.split(np.arange(60), [25, 26, 50]):
        in_memory.partial_fit(16 * X[chunk], y[chunk], **fit_params)
        restored = copy_by_pickle(
            restored.partial_fit(16 * X[chunk], y[chunk], **fit_params)
        )
    assert restored.n_iter_ == (2 if name == "DBM" else 4)  # 3 chunks pretrain a DBM
    assert_array_equal(
        *(cases_by_name[name].compute_output(m, 16 * X) for m in (restored, in_memory))
    )


def test_resuming_multi_prediction_matches_uninterrupted_fit(X):
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    params = {"objective": "multi_prediction", "n_iter": 4, "random_state": 0}
    model = DBM((8, 5), visible_units="gaussian", warm_start=True, **params)
    expected = copy_by_pickle(model).fit(X).impute(X)
    with interrupt_at_epoch(2):
        model.fit(X)
    assert_array_equal(copy_by_pickle(model).fit(X).impute(X), expected)
