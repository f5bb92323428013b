"""The shared alphabet of an alignment, and the prior on its letters' weights."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

from skdeep import RBM
from skdeep._backends import make_backend
from skdeep._training.letter_prior import (
    compute_letter_step,
    estimate_letter_correlation,
)
from skdeep.sequences import score_mutations

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
GROUPS = ["ILV", "DE", "KR", "FWY", "AGS", "NQT", "CM", "HP"]


def make_staircase(letters, site_count):
    """Return three rows in which each site has three of the letters."""
    indices = np.arange(3)[:, None] + 3 * np.arange(site_count)
    return np.array(list(letters))[indices % len(letters)]


@pytest.mark.parametrize(
    ("letters", "alphabet"),
    [(AMINO_ACIDS[:17], AMINO_ACIDS), (f"{AMINO_ACIDS}X-", sorted(f"{AMINO_ACIDS}X-"))],
)
def test_alignment_has_every_letter_at_every_site(letters, alphabet):
    model = RBM(2, n_iter=0).fit(make_staircase(letters, 8))
    expected = [f"x{site}={letter}" for site in range(8) for letter in alphabet]
    assert model.get_visible_names_out().tolist() == expected


@pytest.mark.parametrize(
    "X",
    [
        make_staircase(AMINO_ACIDS, 7),
        make_staircase("ACGT", 12),
        make_staircase("ABCDEF", 12),
        make_staircase(AMINO_ACIDS.lower(), 12),
        make_staircase([*AMINO_ACIDS, "other"], 12),
        pd.DataFrame(make_staircase(AMINO_ACIDS, 12))
        .add_prefix("x")
        .assign(z=list("abc")),
    ],
)
def test_other_table_keeps_categories_of_each_column(X):
    model = RBM(2, n_iter=0).fit(X)
    assert len(model.get_visible_names_out()) == 3 * X.shape[1]
    assert model.training_params_["1"]["penalty"] == "l1"


def test_samples_of_categorical_dtypes_may_have_any_letter():
    frame = (
        pd.DataFrame(make_staircase(AMINO_ACIDS, 8)).add_prefix("x").astype("category")
    )
    samples = RBM(2, n_iter=0, random_state=0).fit(frame).sample(500, n_steps=1)
    assert set("ACD") < set(samples["x0"]) <= set(AMINO_ACIDS)


def test_partial_fit_accepts_letter_at_new_site():
    X = make_staircase(AMINO_ACIDS, 8)
    model = RBM(2, random_state=0).partial_fit(X).partial_fit(X[:, ::-1])
    assert model.components_.shape == (2, 8 * 20)


@pytest.mark.parametrize(
    ("params", "penalty"),
    [
        ({}, "l2"),
        ({"device": "torch"}, "l2"),
        ({"penalty": "l1"}, "l1"),
        ({"visible_units": "ordinal"}, "l1"),
    ],
)
def test_penalty_of_protein_alignment(params, penalty):
    if "device" in params:
        pytest.importorskip("torch")
    X = np.random.default_rng(0).permuted([[x] * 8 for x in AMINO_ACIDS], axis=0)
    model = RBM(2, n_iter=2, **params).fit(X)
    assert model.training_params_["1"]["penalty"] == penalty


def test_letter_step_integrates_gradient_flow_of_penalty():
    rng, backend = np.random.default_rng(0), make_backend("cpu", np.float64)
    frequencies, weights = rng.dirichlet(np.ones(5), 9), rng.normal(size=(45, 2))
    correlation = estimate_letter_correlation(backend, frequencies)
    np.testing.assert_allclose(correlation.diagonal(), 1, atol=1e-5)
    precision = np.kron(np.eye(9), np.linalg.inv(correlation))
    step = compute_letter_step(backend, weights, frequencies, 0.3)
    np.testing.assert_allclose(weights - step, expm(-0.3 * precision) @ weights)


def test_unseen_letter_scores_higher_if_similar_to_those_of_subfamily():
    """Each of two subfamilies uses one group at each site; V never occurs at site 0."""
    rng = np.random.default_rng(0)
    subfamilies = rng.choice(GROUPS, (2, 24))
    subfamilies[:, 0] = "IL", "DE"
    X = [[rng.choice([*group]) for group in row] for row in [*subfamilies] * 100]

    def compute_margin(penalty):
        model = RBM(8, n_iter=60, alpha=0.02, penalty=penalty, random_state=0).fit(X)
        scores = score_mutations(model, X[0]).loc[0]
        return scores["V"] - scores[list("KRFWY")].mean()

    assert compute_margin("auto") > compute_margin("l2") + 0.3
