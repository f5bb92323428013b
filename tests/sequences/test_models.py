"""Mutation scores, couplings and contacts, against enumeration and planted families."""

import pickle
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from sklearn.exceptions import NotFittedError

from skdeep import DBM, DBN, RBM, BernoulliRBM, RBMClassifier
from skdeep.sequences import (
    compute_couplings,
    get_alphabet,
    predict_contacts,
    score_mutations,
)

# Too narrow for a shared alphabet, so the sites have 3, 2, 1 and 3 letters.
NARROW = [list("ACGA"), list("CUGC"), list("GCG-")]
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
PAIRS = [(0, 9), (1, 8), (2, 7)]


def make_hairpins():
    """Sites 0 to 2 pair with 9 to 7, site 3 is always G, and the rest is random."""
    X = np.random.default_rng(0).choice(list("ACGU"), (300, 10))
    complement = dict(zip("ACGU", "UGCA", strict=True))
    for first, second in PAIRS:
        X[:, second] = [complement[letter] for letter in X[:, first]]
    X[:, 3] = "G"
    return X


def make_proteins():
    """Each of ten sites lacks some of the amino acids."""
    return np.random.default_rng(0).choice(list(AMINO_ACIDS), (20, 10))


def create_random_rbm(X, scale, **params):
    model = RBM(3, n_iter=0, random_state=0, **params).fit(X)
    rng = np.random.default_rng(0)
    model.components_ = scale * rng.normal(size=model.components_.shape)
    model.intercept_hidden_ = rng.normal(size=3)
    return model


def enumerate_log_joint(model, sequence):
    visible = model.scale_input([list(sequence)])[0]
    hidden = np.array(list(product([0, 1], repeat=3)))
    field = model.components_ @ visible + model.intercept_hidden_
    return visible @ model.intercept_visible_ + logsumexp(hidden @ field)


def mutate(sequence, *substitutions):
    return [dict(substitutions).get(site, x) for site, x in enumerate(sequence)]


@pytest.fixture(scope="module")
def hairpin_rbm():
    return RBM(24, n_iter=60, random_state=0).fit(make_hairpins())


def test_mutation_scores_match_enumeration():
    X = make_proteins()
    model, wild_type = create_random_rbm(X, 1), "".join(X[0])
    scores = score_mutations(model, wild_type)
    assert scores.columns.tolist() == get_alphabet(model).tolist() == [*AMINO_ACIDS]
    expected = [
        [enumerate_log_joint(model, mutate(wild_type, (site, x))) for x in AMINO_ACIDS]
        for site in range(10)
    ]
    reference = enumerate_log_joint(model, wild_type)
    np.testing.assert_allclose(scores, np.subtract(expected, reference), atol=1e-5)


@pytest.mark.parametrize("cls", [RBM, DBN, DBM])
def test_mutation_scores_are_differences_of_score_samples(cls):
    model = cls(3 if cls is RBM else (3, 2), n_iter=3, random_state=0).fit(NARROW * 5)
    scores = score_mutations(model, NARROW[0])
    mutants = [mutate(NARROW[0], (site, x)) for site in range(4) for x in "-ACGU"]
    expected = [model.score_samples([row, NARROW[0]]) @ [1, -1] for row in mutants]
    np.testing.assert_allclose(scores.to_numpy().ravel(), expected, atol=1e-4)
    assert scores.loc[1, "A"] < scores.loc[1, "U"] - 3  # A never occurs there


def test_unseen_letter_and_broken_pair_score_low(hairpin_rbm):
    scores = score_mutations(hairpin_rbm, make_hairpins()[0])
    assert scores.loc[3].drop("G").between(-15, -4).all()
    assert scores.loc[4:6].abs().mean(axis=None) < 1  # the random sites
    assert (np.sort(scores.loc[:2])[:, -2] < -1).all()


def test_integer_codes_and_bits_are_letters():
    X = [[0, 1], [1, 0], [5, 1]]
    model = create_random_rbm(X, 1, visible_units={0: "categorical"})
    scores = score_mutations(model, X[0])
    assert scores.columns.tolist() == [0, 1, 5]
    assert scores.loc[0, 5] == pytest.approx(model.score_samples(X) @ [-1, 0, 1])
    assert np.argwhere(scores.isna()).tolist() == [[1, 2]]


def test_containers_give_same_scores():
    X = make_proteins()
    frame = pd.DataFrame(X).add_prefix("site")
    expected = score_mutations(create_random_rbm(X, 1), X[0])
    for table in (X.tolist(), frame, frame.astype("category")):
        model = pickle.loads(pickle.dumps(create_random_rbm(table, 1)))
        for wild_type in (frame.iloc[0], frame[:1], "".join(X[0])):
            pd.testing.assert_frame_equal(score_mutations(model, wild_type), expected)


@pytest.mark.parametrize(
    ("X", "params"),
    [
        (NARROW, {}),
        (NARROW, {"hidden_units": "relu"}),
        ([[1, 5], [2, 1], [5, 2]], {"visible_units": "categorical"}),
        ([[0, 1, 1], [1, 0, 0]], {}),
    ],
)
def test_couplings_match_mixed_differences_of_free_energy(X, params):
    scale = 0.003
    model = create_random_rbm(X, scale, **params)
    couplings, alphabet = compute_couplings(model), get_alphabet(model).tolist()
    np.testing.assert_allclose(couplings, couplings.transpose(1, 0, 3, 2))
    letters = [sorted(set(column)) for column in zip(*X, strict=True)]
    expected = np.zeros_like(couplings)
    for i, j in permutations(range(len(letters)), 2):
        rows = [mutate(X[0], (i, a), (j, b)) for a in letters[i] for b in letters[j]]
        block = -model.free_energy(rows).reshape(len(letters[i]), -1)
        block -= block.mean(axis=0)
        indices = ([*map(alphabet.index, letters[site])] for site in (i, j))
        expected[i, j][np.ix_(*indices)] = block - block.mean(axis=1, keepdims=True)
    assert np.abs(couplings - expected).max() < 0.02 * np.abs(expected).max()


def test_contacts_follow_published_formula_and_ignore_gaps():
    X = make_proteins()
    X[0, 0] = "-"
    model = create_random_rbm(X, 1)
    blocks = compute_couplings(model)[..., 1:, 1:]
    blocks = blocks - blocks.mean(axis=2, keepdims=True)
    blocks = blocks - blocks.mean(axis=3, keepdims=True)
    norms = np.sqrt(np.sum(blocks**2, axis=(2, 3)))
    np.fill_diagonal(norms, np.nan)
    means = np.nanmean(norms, axis=0)
    expected = norms - np.outer(means, means) / np.nanmean(norms)
    np.testing.assert_allclose(predict_contacts(model), np.nan_to_num(expected))


def find_top_pairs(model):
    scores = np.triu(predict_contacts(model))
    return sorted(divmod(int(i), 10) for i in np.argsort(-scores, axis=None)[:3])


def test_rbm_finds_planted_contacts(hairpin_rbm):
    assert find_top_pairs(hairpin_rbm) == PAIRS


@pytest.mark.parametrize(
    "model", [DBN((24, 4), n_iter=30), DBM((24, 4), n_pretrain_iter=30, n_iter=10)]
)
def test_deep_model_finds_planted_contacts(model):
    model.set_params(random_state=0).fit(make_hairpins())
    assert find_top_pairs(model) == PAIRS


def test_assigned_binary_weights_need_no_fit():
    model = BernoulliRBM(1)
    model.components_ = np.array([[0.01, 0.02, 0.0]])
    model.intercept_hidden_, model.intercept_visible_ = np.zeros(1), np.zeros(3)
    expected = 0.01 * 0.02 / 4 * np.array([[1, -1], [-1, 1]]) / 4
    np.testing.assert_allclose(compute_couplings(model)[0, 1], expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("wild_type", "message"),
    [("ACG", "has 3 letters, but the model has 4 sites"), ("ACgA", "'g' at site 2")],
)
def test_invalid_wild_type_is_rejected(wild_type, message):
    with pytest.raises(ValueError, match=message):
        score_mutations(create_random_rbm(NARROW, 1), wild_type)


@pytest.mark.parametrize(
    "function", [compute_couplings, predict_contacts, lambda m: score_mutations(m, "A")]
)
def test_unsuitable_model_is_rejected(function):
    numbers = np.random.default_rng(0).random((30, 2))
    for model in (RBM(2, n_iter=0), BernoulliRBM(2, n_iter=0)):
        with pytest.raises(ValueError, match="reads column 0 as a number"):
            function(model.fit(numbers))
    with pytest.raises(ValueError, match="requires objective='likelihood'"):
        function(RBM(2, n_iter=0, objective="multi_prediction").fit(NARROW))
    with pytest.raises(NotFittedError):
        function(RBM())
    with pytest.raises(TypeError, match="got RBMClassifier"):
        function(RBMClassifier())
