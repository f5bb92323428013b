"""The base of the generative RBMs, and the conversion between an RBM and its stage."""

from collections.abc import Iterator
from copy import replace
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
from sklearn.utils.metaestimators import available_if

from skdeep._backends import ABSENT
from skdeep._base.fitted_model import FittedModel
from skdeep._base.generative import GenerativeMixin
from skdeep._base.model import get_fitted_model
from skdeep._base.objective import check_has_likelihood
from skdeep._base.resumption import restore_stages
from skdeep._base.scoring import compute_unnormalized_scores
from skdeep._base.staged_model import StagedModel
from skdeep._model.boltzmann_machine import Parameters
from skdeep._training.context import FitContext
from skdeep._training.factory import iter_likelihood_trainer
from skdeep._training.params import DEFAULT_TOL, TrainingParams
from skdeep._training.stages import create_rbm_stages, strip_stages
from skdeep._training.state import Stage
from skdeep._training.trainer import Trainer
from skdeep._typing import Attributes, MatrixLike
from skdeep._validation import POSITIVE_COUNT, POSITIVE_REAL, Constraints
from skdeep.units._registry import BERNOULLI, Units


def build_weight_attributes(stage: Stage, dtype: np.dtype) -> Attributes:
    """Return the attributes that RBMs with and without label units have in common."""
    weights, biases = stage.parameters.weights, stage.parameters.biases
    return {
        "components_": weights[0].astype(dtype).T,
        "intercept_visible_": biases[0].astype(dtype),
        "intercept_hidden_": biases[1].astype(dtype),
        "n_iter_": stage.epoch_count,
        "_stages": strip_stages([stage]),
    }


def build_rbm_attributes(stage: Stage, dtype: np.dtype) -> Attributes:
    chains = stage.likelihood.chains if stage.likelihood else []
    hidden = chains[1] if chains else np.zeros((0, stage.parameters.sizes[1]))
    return build_weight_attributes(stage, dtype) | {
        "h_samples_": hidden.astype(dtype),
        "n_trials_": stage.parameters.units[0].trial_count,
        "_gibbs_call_count": 0,
    }


def restore_rbm_stage(rbm: BaseRBM, name: str = "1") -> Stage:
    """Return the stage that continues training, with ``h_samples_`` as its chains."""
    (stage,) = restore_stages(get_fitted_model(rbm), name, rbm.random_state)
    hidden = np.asarray(getattr(rbm, "h_samples_", ()))
    if (
        stage.likelihood
        and hidden.size
        and hidden.shape[1:] == (stage.parameters.sizes[1],)
    ):
        stage.likelihood = replace(stage.likelihood, chains=[ABSENT, hidden])
    return replace(stage, name=name)


@dataclass(eq=False, repr=False)
class BaseRBM(GenerativeMixin, StagedModel):
    """One hidden layer over visible units of any type."""

    n_components: int = 256
    _: KW_ONLY
    tol: float = DEFAULT_TOL

    _constraints: ClassVar[Constraints] = frozendict(
        n_components=POSITIVE_COUNT, tol=POSITIVE_REAL
    )

    def __sklearn_is_fitted__(self) -> bool:
        names = {"components_", "intercept_visible_", "intercept_hidden_"}
        return names <= vars(self).keys()

    def _get_hidden_units(self) -> Units:
        return BERNOULLI

    def _get_requested_sizes(self) -> list[int]:
        return [int(self.n_components)]

    def _create_stages(self, visible: Units, width: int, seed: int) -> list[Stage]:
        units = [visible, self._get_hidden_units()]
        return create_rbm_stages(self, units, [width, int(self.n_components)], seed)

    def _iter_trainers(self, context: FitContext) -> Iterator[Trainer]:
        params = TrainingParams.from_estimator(self)
        return iter_likelihood_trainer(context, context.stages[0], params)

    def _build_attributes(self, context: FitContext, dtype: np.dtype) -> Attributes:
        return build_rbm_attributes(context.stages[0], dtype)

    def _get_parameters(self) -> list[Parameters]:
        stages, attributes = self._get_stages(), vars(self)
        hidden = stages[0].parameters.units[1] if stages else self._get_hidden_units()
        weights = [np.transpose(attributes["components_"])]
        biases = [attributes["intercept_visible_"], attributes["intercept_hidden_"]]
        return [Parameters([self._get_visible_units(), hidden], weights, biases)]

    def _restore_stages(self, model: FittedModel) -> list[Stage]:
        return [restore_rbm_stage(self)]

    @available_if(check_has_likelihood)
    def free_energy(self, X: MatrixLike) -> np.ndarray:
        """Return each row's free energy F, where p(row) = exp(-F) / Z.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        model = self._get_fitted_model()
        return -compute_unnormalized_scores(model, model.check_rows(X), seed=0)
