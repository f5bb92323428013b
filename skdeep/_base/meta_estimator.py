"""The base of the estimators that clone and train a generative model."""

from abc import ABC, abstractmethod
from copy import copy
from typing import ClassVar

from sklearn.base import clone
from sklearn.utils import Tags

from skdeep._base.estimator import Estimator
from skdeep._base.generative import GenerativeMixin
from skdeep._typing import Seed
from skdeep._validation import NONE, SEED, Constraint, Constraints

_GENERATIVE = Constraint(
    lambda value: isinstance(value, GenerativeMixin), "an RBM, DBN or DBM of skdeep"
)


class GenerativeMetaEstimator(Estimator, ABC):
    """Trains a clone of ``estimator``, which `fit` stores as ``estimator_``."""

    estimator: GenerativeMixin | None
    random_state: Seed
    estimator_: GenerativeMixin

    _constraints: ClassVar[Constraints] = frozendict(
        estimator=_GENERATIVE | NONE, random_state=SEED
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _create_default_model(self) -> GenerativeMixin:
        """Return the unfitted model that ``estimator=None`` stands for."""

    def _create_model(self) -> GenerativeMixin:
        model: GenerativeMixin = (
            self._create_default_model()
            if self.estimator is None
            else clone(self.estimator)
        )
        if self.random_state is not None:
            model.set_params(random_state=self.random_state)
        # Under warm_start, the model of the last fit continues.
        if model.warm_start and type(vars(self).get("estimator_")) is type(model):
            return copy(self.estimator_).set_params(**model.get_params())
        return model
