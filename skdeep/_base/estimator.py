"""The base of every estimator: parameter validation, atomic fitting and pickling."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils.metadata_routing import AutoRequestMixin

from skdeep._serialization.schema import deserialize_state, serialize_state
from skdeep._typing import Attributes
from skdeep._validation import Constraints


class Estimator(CallbackSupportMixin, AutoRequestMixin, BaseEstimator):
    """A scikit-learn estimator with a constraint for each parameter."""

    _constraints: ClassVar[Constraints] = frozendict()

    def __init_subclass__(cls, **kwargs: object) -> None:
        """Add the inherited constraints to those that the subclass declares."""
        super().__init_subclass__(**kwargs)
        declared = (
            vars(base).get("_constraints", {}) for base in reversed(cls.__mro__)
        )
        cls._constraints = frozendict(item for own in declared for item in own.items())

    @contextmanager
    def _atomic_fit(self) -> Iterator[None]:
        """Validate the parameters, and restore all attributes if the block raises."""
        for name, constraint in self._constraints.items():
            subject = f"The {name!r} parameter of {type(self).__name__}"
            constraint.check(subject, getattr(self, name))
        previous_attributes = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = previous_attributes
            raise

    def __getstate__(self) -> Attributes:
        return serialize_state(vars(self))

    def __setstate__(self, state: Attributes) -> None:
        class_name = type(self).__name__
        self.__dict__.update(deserialize_state(state, class_name, self._constraints))
