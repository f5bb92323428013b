"""scikit-learn's common estimator checks."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import skdeep

FAST_PARAMS = {"n_iter": 3}
MULTI_PREDICTION = FAST_PARAMS | {"objective": "multi_prediction", "n_iter": 2}
UNSTACKED = {"stack_linear_model": False}


@parametrize_with_checks(
    [
        skdeep.RBM(8, **FAST_PARAMS),
        skdeep.BernoulliRBM(8, **FAST_PARAMS),
        skdeep.GaussianRBM(8, **FAST_PARAMS),
        skdeep.DBN((8, 4), **FAST_PARAMS),
        skdeep.DBM((8, 4), **FAST_PARAMS),
        skdeep.DBMFeedForward((8, 4), n_pretrain_iter=1, **FAST_PARAMS),
        skdeep.RBMClassifier(16, n_iter=20),
        skdeep.DBNClassifier((32, 16), n_finetune_iter=30, **FAST_PARAMS),
        skdeep.DBNRegressor((32,), n_finetune_iter=40, **FAST_PARAMS),
        # Without a linear model, the network itself must pass the accuracy checks.
        skdeep.RBMClassifier(16, n_iter=20, **UNSTACKED),
        skdeep.DBNClassifier((32, 16), n_finetune_iter=30, **FAST_PARAMS, **UNSTACKED),
        skdeep.DBNRegressor((32,), n_finetune_iter=40, **FAST_PARAMS, **UNSTACKED),
        skdeep.DBNAutoencoder((8,), 2, n_finetune_iter=3, **FAST_PARAMS),
        skdeep.RBM(8, **MULTI_PREDICTION),
        skdeep.DBM((8, 4), **MULTI_PREDICTION),
        skdeep.BoltzmannImputer(
            skdeep.RBM(8, **MULTI_PREDICTION), keep_empty_features=True
        ),
        skdeep.BoltzmannImputer(
            skdeep.RBM(8, **FAST_PARAMS), add_indicator=True, n_steps=8
        ),
    ]
)
def test_scikit_learn_check(estimator, check):
    check(estimator)
