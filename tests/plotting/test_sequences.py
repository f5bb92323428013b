"""The contact map, the mutation scan, and the Displays of one unit's weights."""

import numpy as np
import pandas as pd
import pytest

from skdeep import DBN, RBM
from skdeep.plotting import (
    ContactMapDisplay,
    MutationScanDisplay,
    SequenceLogoDisplay,
    UnitWeightsDisplay,
)
from skdeep.sequences import predict_contacts, score_mutations

WILD_TYPE = "GGACUUCC"


@pytest.fixture(scope="module")
def rbm():
    return RBM(3, n_iter=1, random_state=0).fit([[*WILD_TYPE], [*"GCACUUGC"]])


def test_contact_map_has_scores_above_and_known_contacts_below(rbm):
    contacts = np.zeros((8, 8), bool)
    contacts[1, 6] = True
    display = ContactMapDisplay.from_estimator(rbm, contacts=contacts, min_separation=2)
    image, pairs = display.image_.get_array(), np.triu_indices(8, 2)
    np.testing.assert_array_equal(image[pairs], predict_contacts(rbm)[pairs])
    assert np.argwhere(np.tril(image.filled(0))).tolist() == [[6, 1]]
    assert image.mask.sum() == 8 + 2 * 7
    with pytest.raises(ValueError, match=r"contacts must have the shape"):
        ContactMapDisplay.from_estimator(rbm, contacts=np.eye(3))


def test_mutation_scan_labels_letters_and_marks_wild_type(rbm):
    display = MutationScanDisplay.from_estimator(rbm, WILD_TYPE)
    expected = score_mutations(rbm, WILD_TYPE)
    np.testing.assert_array_equal(display.image_.get_array(), expected.T)
    labels = [label.get_text() for label in display.ax_.get_yticklabels()]
    rows = display.markers_.get_offsets()[:, 1]
    assert "".join(labels[int(row)] for row in rows) == WILD_TYPE


def test_logo_stacks_letters_by_weight():
    weights = np.array([[2.0, -1.0, 0.5, -3.0], [0, 0, 0, 0]])
    patches = SequenceLogoDisplay(weights, alphabet="ACGU").plot().patches_
    spans = {p.get_label(): p.get_path().get_extents().intervaly for p in patches}
    assert list(spans) == list("ACGU")
    expected = [[0.5, 2.5], [-1, 0], [0, 0.5], [-4, -1]]
    np.testing.assert_allclose(list(spans.values()), expected, atol=0.06)


def test_logo_centers_weights_of_each_site():
    rbm = RBM(3, n_iter=0).fit([[letter] * 8 for letter in "ACGU"])
    weights = rbm.components_[2].reshape(8, 4)
    expected = weights - weights.mean(axis=1, keepdims=True)
    display = SequenceLogoDisplay.from_estimator(rbm, 2)
    np.testing.assert_allclose(display.weights, expected, atol=1e-7)


@pytest.mark.parametrize("model", [RBM(2, n_iter=0), DBN((2, 2), n_iter=0)])
def test_bars_are_largest_weights_with_their_names(model):
    model.fit(pd.DataFrame({"pet": ["cat", "dog", "fox"], "size": [*"sls"]}))
    first = model if isinstance(model, RBM) else model.rbms_[0]
    first.components_[1] = 0.5, -2, 0.1, 1
    display = UnitWeightsDisplay.from_estimator(model, 1, n_weights=3)
    labels = [label.get_text() for label in display.ax_.get_yticklabels()]
    assert labels == ["pet=dog", "pet=cat", "size=s"]
    assert [bar.get_width() for bar in display.bars_] == [-2, 0.5, 1]


@pytest.mark.parametrize("cls", [SequenceLogoDisplay, UnitWeightsDisplay])
def test_unit_must_exist(cls, rbm):
    with pytest.raises(ValueError, match=r"unit must be an integer in \[0, 2\]"):
        cls.from_estimator(rbm, 3)
