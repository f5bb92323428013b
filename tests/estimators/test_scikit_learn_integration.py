"""Compatibility with scikit-learn's pipelines, searches and BernoulliRBM."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from skdeep import DBM, DBN, BernoulliRBM, DBNClassifier, LayerwiseKernelAnalyzer


def test_pipeline_matches_separate_steps(case, X, y):
    pipeline = make_pipeline(FunctionTransformer(np.sqrt), case.create_estimator()).fit(
        X, y
    )
    assert_allclose(case.compute_output(pipeline, X), case.fit_and_apply(np.sqrt(X), y))


def test_parallel_grid_search_with_default_scoring_matches_serial(model_case, X, y):
    grid = {"learning_rate": [0.001, 0.05]}
    serial, parallel = (
        GridSearchCV(model_case.create_estimator(), grid, cv=KFold(2), n_jobs=n_jobs)
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    )
    assert np.isfinite(serial).all()
    assert_allclose(parallel, serial, rtol=1e-5)


def test_grid_search_prefers_trained_model(generative_case, digits):
    search = GridSearchCV(
        generative_case.create_estimator(), {"n_iter": [0, 100]}, cv=2
    )
    assert search.fit(digits[0][:400] > 0.5).best_params_ == {"n_iter": 100}


def test_grid_search_sets_nested_imputer_parameters(cases_by_name, X, y):
    pipeline = make_pipeline(
        cases_by_name["BoltzmannImputer"].create_estimator(), Ridge()
    )
    grid = {"boltzmannimputer__estimator__n_components": [3]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(np.where(X == 0.5, np.nan, X), y)
    assert search.best_estimator_[0].estimator_.components_.shape == (3, 64)


def test_random_state_determines_model(case, X, y):
    model = case.create_estimator().fit(X, y)
    first = case.compute_output(model, X)
    assert_array_equal(case.compute_output(clone(model).fit(X, y), X), first)
    assert_array_equal(
        case.compute_output(model.fit(X[:20, :9], y[:20]).fit(X, y), X), first
    )
    assert not np.allclose(case.fit_and_apply(X, y, random_state=1), first)


def test_feature_names_are_validated_and_propagated(case, X, y):
    table = pd.DataFrame(X, index=range(100, 160)).add_prefix("pixel")
    model = case.create_estimator().fit(table, y)
    assert list(model.feature_names_in_) == list(table)
    with pytest.raises(ValueError, match="same order"):
        case.compute_output(model, table.iloc[:, ::-1])
    if hasattr(model, "transform"):
        features = model.transform(table)
        output = model.set_output(transform="pandas").transform(table)
        names = [f"{case.name.lower()}{i}" for i in range(features.shape[1])]
        expected = list(table) if case.name == "BoltzmannImputer" else names
        pd.testing.assert_frame_equal(
            output, pd.DataFrame(features, table.index, expected)
        )
    if hasattr(model, "inverse_transform"):
        assert_array_equal(
            model.inverse_transform(output), model.inverse_transform(features)
        )


def test_rbm_implements_scikit_learn_rbm_interface(X):
    params = {"learning_rate": 0.05, "batch_size": 7, "n_iter": 2, "verbose": 0}
    sklearn_rbm = neural_network.BernoulliRBM(5, **params).fit(X)
    skdeep_rbm = BernoulliRBM(**sklearn_rbm.get_params()).fit(X)
    assert {name for name in dir(sklearn_rbm) if name[0] != "_"} <= set(dir(skdeep_rbm))
    for name in vars(sklearn_rbm):
        if name.endswith("_"):
            assert np.shape(getattr(skdeep_rbm, name)) == np.shape(
                getattr(sklearn_rbm, name)
            )
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(skdeep_rbm, name, getattr(sklearn_rbm, name))
    skdeep_rbm.n_trials_ = 1  # scikit-learn's visible units have one trial
    assert_allclose(skdeep_rbm.transform(X), sklearn_rbm.transform(X), rtol=1e-6)
    assert_array_equal(
        skdeep_rbm.get_feature_names_out(), sklearn_rbm.get_feature_names_out()
    )
    for method in ("gibbs", "score_samples"):
        result, expected = (
            getattr(skdeep_rbm, method)(X),
            getattr(sklearn_rbm, method)(X),
        )
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)


def test_gibbs_advances_random_state(X):
    rbm = BernoulliRBM(5, n_iter=2, random_state=0).fit(X)
    first = rbm.gibbs(X)
    assert (rbm.gibbs(X) != first).any()
    assert_array_equal(clone(rbm).fit(X).gibbs(X), first)


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator])
@pytest.mark.parametrize("estimator_class", [DBN, DBM])
def test_pretrained_model_is_not_modified(network_case, estimator_class, wrap, X, y):
    source = estimator_class((12, 6), n_iter=3, random_state=0).fit(X)
    before = pickle.dumps(source)
    model = network_case.create_estimator(
        pretrained=wrap(source), finetune_learning_rate=1e-9
    )
    search = GridSearchCV(clone(model), {"dropout": [0, 0.1]}, cv=KFold(2)).fit(X, y)
    for tuned, original in zip(
        search.best_estimator_.coefs_, source.coefs_, strict=False
    ):
        assert_allclose(tuned, original, atol=1e-6)
    model.set_params(finetune_learning_rate=0.1).fit(X, y)
    assert not np.allclose(model.coefs_[0], source.coefs_[0], atol=1e-3)
    assert pickle.dumps(source) == before


def test_pretrained_model_supplies_input_range(X, y):
    source = BernoulliRBM(6, n_iter=3, input_range=(0, 255)).fit(X * 255)
    model = DBNClassifier(pretrained=source, n_finetune_iter=1).fit(X * 200, y)
    assert_allclose(model.scale_input(X * 255), X)


def test_analyzer_includes_every_layer(model_case, X, y):
    params, y = {"quantiles": [0.5]}, y % 2  # equivalent as labels and as targets
    fitted = LayerwiseKernelAnalyzer(model_case.create_estimator(), **params).fit(X, y)
    is_analyzed = np.isin(np.arange(len(X)), fitted.sample_indices_)
    is_training = ~is_analyzed if get_tags(fitted).target_tags.required else is_analyzed
    layers = (
        model_case.create_estimator()
        .fit(X[is_training], y[is_training])
        .transform_layers(X[is_analyzed])
    )
    reference = LayerwiseKernelAnalyzer.from_layers(
        layers, y[is_analyzed], X=X[is_analyzed], **params
    )
    assert len(fitted.layer_names_) == 1 + len(layers)
    assert_allclose(fitted.prediction_errors_, reference.prediction_errors_, atol=1e-5)
