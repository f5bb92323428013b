"""The estimators as Python classes: source, docstrings and subclassing."""

import ast
import inspect
import pickle
import pydoc
import re
from collections import defaultdict
from pathlib import Path

import pytest
from sklearn.base import clone

import skdeep
from skdeep import DBM, BernoulliRBM

CLASSES = [getattr(skdeep, name) for name in skdeep.__all__ if name[0].isupper()]
CLASSES.append(skdeep.audio.MelWordFeaturizer)


def parse_parameter_entries(cls):
    """Return each parameter's entry in the docstring."""
    section = re.search(r"Parameters\n-+\n(.*?)\n\n", inspect.getdoc(cls), re.DOTALL)
    entries = re.split(r"\n(?=\S)", section[1])
    return {
        name: entry
        for entry in entries
        for name in entry.partition(" : ")[0].split(", ")
    }


@pytest.fixture(scope="module")
def class_definitions():
    """The package's top-level class nodes, by name.

    `inspect.getsource` cannot find a public class, whose ``__module__`` is reassigned.
    """
    definitions = defaultdict(list)
    for path in Path(skdeep.__file__).parent.rglob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                definitions[node.name].append(node)
    return definitions


@pytest.mark.parametrize("cls", CLASSES)
def test_source_contains_complete_docstring(cls, class_definitions):
    (definition,) = class_definitions[cls.__name__]
    assert definition.name == cls.__name__
    assert ast.get_docstring(definition) == inspect.getdoc(cls)
    assert cls.__module__ in ("skdeep", "skdeep.audio")


@pytest.mark.parametrize("cls", CLASSES)
def test_help_lists_every_parameter_and_default(cls):
    entries, text = parse_parameter_entries(cls), pydoc.render_doc(cls)
    assert entries.keys() == cls().get_params().keys()
    for name, default in cls().get_params().items():
        assert entries[name].partition("\n")[0] in text
        documented_default = re.search(r"default=(.*)", entries[name])[1]
        assert (
            "..." in documented_default
            or (documented_default == "np.nan" and default != default)
            or ast.literal_eval(documented_default) == default
        )


def test_shared_parameter_docstrings_are_identical():
    shared_names = BernoulliRBM().get_params().keys() & DBM().get_params().keys()
    texts = defaultdict(set)
    for entries in map(parse_parameter_entries, CLASSES):
        for name in shared_names if shared_names <= entries.keys() else ():
            texts[name].add(entries[name].replace("default=0.01", "default=0.03"))
    assert {name: len(texts[name]) for name in shared_names} == dict.fromkeys(
        shared_names, 1
    )


class AnnotatedSubclass(BernoulliRBM):
    note: str = "not a parameter"


class CustomInitSubclass(BernoulliRBM):
    def __init__(self, width=4):
        super().__init__(width, n_iter=2, random_state=0)
        self.width = width


class IndirectSubclass(CustomInitSubclass):
    pass


@pytest.mark.parametrize(
    "model", [AnnotatedSubclass(4, n_iter=2), IndirectSubclass(width=4)]
)
def test_subclass_can_be_cloned_fitted_and_pickled(model, X):
    fitted = pickle.loads(pickle.dumps(clone(model).fit(X)))
    assert type(fitted) is type(model)
    assert fitted.transform(X).shape == (60, 4)
    assert "note" not in fitted.get_params()
